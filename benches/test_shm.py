"""Tensors between two processes. Contenders take turns, and the receiver touches every page."""

import contextlib
import mmap
import socket
import statistics
import time

import numpy as np
import pytest
import rtorchptr as rp
import torch

TURNS = 9
KiB, MiB = 1 << 10, 1 << 20
FORK = torch.multiprocessing.get_context("fork")
STOCK = "torch.multiprocessing"


@pytest.fixture(autouse=True)
def one_thread():
    """So that each process has a core, and no contender is slowed by OpenMP's spinning."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def processes():
    with contextlib.ExitStack() as stack:

        def start(target):
            process = FORK.Process(target=target, daemon=True)
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)

        yield start


def touch(array):
    return int(array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum())


def by_queues(start, kind, nbytes, echo=False, in_arena=False):
    """One exchange: the tensor goes out, and it or its checksum comes back."""
    out, back = kind(), kind()
    source = torch.ones(nbytes, dtype=torch.uint8)
    if in_arena:
        source = out.empty_tensor(nbytes, torch.uint8).fill_(1)

    def answer(tensor):
        checksum = touch(tensor.numpy())
        return tensor if echo else checksum

    def serve():
        while True:
            back.put(answer(out.get()))

    def exchange():
        # torch moves a tensor to shared memory for good, so each must be a new one.
        tensor = source if in_arena else source.clone()
        begun = time.perf_counter()
        out.put(tensor)
        reply = back.get()
        assert (touch(reply.numpy()) if echo else reply) == nbytes // mmap.PAGESIZE
        del reply
        return time.perf_counter() - begun

    start(serve)
    return exchange


def by_socket(start, nbytes, echo=False):
    ours, theirs = socket.socketpair()
    source, buffer = np.ones(nbytes, np.uint8), np.zeros(nbytes, np.uint8)
    reply = buffer if echo else buffer[:1]

    def serve():
        while theirs.recv_into(buffer, 0, socket.MSG_WAITALL):
            touch(buffer)
            theirs.sendall(reply)

    def exchange():
        begun = time.perf_counter()
        ours.sendall(source)
        ours.recv_into(reply, 0, socket.MSG_WAITALL)
        assert touch(reply) == 1
        return time.perf_counter() - begun

    start(serve)
    return exchange


def timed(work):
    def run():
        begun = time.perf_counter()
        work()
        return time.perf_counter() - begun

    return run


def by_copying(nbytes):
    source, target = np.ones(nbytes, np.uint8), np.zeros(nbytes, np.uint8)
    return timed(lambda: (np.copyto(target, source), touch(target)))


def into_new_pages(nbytes):
    """What the first item costs, or one after a pause. Both ends are in this process."""
    source = torch.ones(nbytes, dtype=torch.uint8)

    def exchange():
        queue = rp.shm.Queue()
        return timed(lambda: (queue.put(source), touch(queue.get().numpy())))()

    return exchange


def race(title, contenders, repeats, warm_ups=1, stock=STOCK):
    """Each contender gives the seconds that it took once. A turn is the mean of `repeats`."""
    turns = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, once in contenders.items():
            # Pages that were idle during the others' turns may have gone back to the system.
            for _ in range(warm_ups):
                once()
            turns[name].append(statistics.mean(once() for _ in range(repeats)))
    lines = [f"{title:<50}{'us':>10}{'a second':>10}{'stock / this':>14}"]
    for name, times in turns.items():
        ratio = statistics.median(a / b for a, b in zip(turns[stock], times, strict=True))
        seconds = statistics.median(times)
        lines.append(f"  {name:<48}{seconds * 1e6:>10.1f}{1 / seconds:>10.0f}{ratio:>14.1f}")
    return "\n".join(lines)


def test_4_kib_there_and_back(processes, note):
    contenders = {
        "rp.shm": by_queues(processes, rp.shm.Queue, 4 * KiB, echo=True),
        STOCK: by_queues(processes, FORK.Queue, 4 * KiB, echo=True),
        "a Unix socket": by_socket(processes, 4 * KiB, echo=True),
        "one copy": by_copying(4 * KiB),
    }
    note(race("4 KiB there and back", contenders, repeats=200))


def test_64_mib(processes, note):
    contenders = {
        "rp.shm, an ordinary tensor": by_queues(processes, rp.shm.Queue, 64 * MiB),
        "rp.shm, made in the arena": by_queues(processes, rp.shm.Queue, 64 * MiB, in_arena=True),
        "rp.shm, ordinary, into new pages": into_new_pages(64 * MiB),
        STOCK: by_queues(processes, FORK.Queue, 64 * MiB),
        "a Unix socket": by_socket(processes, 64 * MiB),
        "one copy": by_copying(64 * MiB),
    }
    note(race("64 MiB, and a checksum back", contenders, repeats=4))


def test_data_loader(note):
    """Whole epochs, so the time includes starting the worker and filling the first pages."""
    batches, samples = 50, [torch.ones(3, 224, 224) for _ in range(64)]
    out = torch.stack(samples)

    def epoch(kind):
        def run():
            for batch in kind(samples * batches, batch_size=64, num_workers=1):
                touch(batch.numpy())

        return lambda: timed(run)() / batches

    def stack():
        for _ in range(batches):
            touch(torch.stack(samples, out=out).numpy())

    contenders = {
        "rp.shm": epoch(rp.shm.DataLoader),
        "torch.utils.data": epoch(torch.utils.data.DataLoader),
        "one copy": lambda: timed(stack)() / batches,
    }
    title = "DataLoader, a batch of 64x3x224x224"
    note(race(title, contenders, repeats=1, warm_ups=0, stock="torch.utils.data"))
