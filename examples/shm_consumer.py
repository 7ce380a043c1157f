"""Receives the frames of `shm_producer.rs` under asyncio. Give both the same path for a socket."""

import asyncio
import sys
from collections.abc import AsyncIterator

import rtorchptr as rp


async def messages(connection: rp.shm.Connection) -> AsyncIterator[rp.shm.Message]:
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection, readable.set)
    try:
        while True:
            try:
                yield connection.recv(timeout=0)
            except TimeoutError:
                readable.clear()
                await readable.wait()
    except EOFError:
        return
    finally:
        loop.remove_reader(connection)


async def show(connection: rp.shm.Connection) -> None:
    async for (frame,), label in messages(connection):
        print(f"{label.decode()}: {tuple(frame.shape)}, mean {frame.float().mean():.0f}")


if __name__ == "__main__":
    with rp.shm.listen(sys.argv[1]) as listener:
        print(f"listening at {sys.argv[1]}", flush=True)
        with listener.accept() as producer:
            asyncio.run(show(producer))
