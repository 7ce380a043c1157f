"""Tensors between two processes. Contenders take turns, and the receiver touches every page."""

import contextlib
import ctypes
import mmap
import os
import socket
import time

import iceoryx2 as iox2
import numpy as np
import pytest
import rtorchptr as rp
import torch
from turns import race, timed, touch

KiB, MiB = 1 << 10, 1 << 20
FORK = torch.multiprocessing.get_context("fork")
STOCK = "torch.multiprocessing"
TRIPS = 2000

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def processes():
    with contextlib.ExitStack() as stack:

        def start(target):
            process = FORK.Process(target=target, daemon=True)
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)

        yield start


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


def echo_by_queues(start, item):
    out, back = rp.shm.Queue(), rp.shm.Queue()

    def serve():
        while True:
            back.put(out.get())

    def trips():
        for _ in range(TRIPS):
            out.put(item)
            back.get()

    start(serve)
    return lambda: timed(trips)() / TRIPS


def iceoryx2_ports(sending, receiving):
    """Sends and receives tensors by its binding's shortest path, polling with no pause."""
    node, payload = iox2.NodeBuilder.new().create(iox2.ServiceType.Ipc), ctypes.c_uint8 * (4 * KiB)
    out, back = (
        node.service_builder(iox2.ServiceName.new(name)).publish_subscribe(payload).open_or_create()
        for name in (sending, receiving)
    )
    loan, poll = (
        out.publisher_builder().create().loan_uninit,
        back.subscriber_builder().create().receive,
    )

    def send(tensor):
        sample = loan()
        ctypes.memmove(sample.payload_ptr, tensor.data_ptr(), 4 * KiB)
        sample.assume_init().send()

    def receive():
        while (sample := poll()) is None:
            pass
        return torch.frombuffer(payload.from_address(sample.payload_ptr), dtype=torch.uint8), sample

    return send, receive


def echo_by_iceoryx2(start, item):
    iox2.set_log_level(iox2.LogLevel.Error)
    names, turn = [f"rtorchptr/{os.getpid()}/{way}" for way in ("out", "back")], FORK.Barrier(2)

    def serve():
        send, receive = iceoryx2_ports(*reversed(names))
        while True:
            # Between its turns it would otherwise keep a core from the others.
            turn.wait()
            for _ in range(TRIPS):
                tensor, _sample = receive()
                send(tensor)

    def trips():
        for _ in range(TRIPS):
            send(item)
            tensor, _sample = receive()
        assert torch.equal(tensor, item)

    def once():
        turn.wait()
        return timed(trips)() / TRIPS

    start(serve)
    send, receive = iceoryx2_ports(*names)
    return once


def test_4_kib_beside_iceoryx2(processes, note):
    tensor = torch.ones(4 * KiB, dtype=torch.uint8)
    record = {"input": tensor[: 2 * KiB].clone(), "mask": tensor[2 * KiB :].clone(), "step": 7}
    contenders = {
        "rp.shm": echo_by_queues(processes, tensor),
        "rp.shm, a dict of two tensors and a number": echo_by_queues(processes, record),
        "iceoryx2": echo_by_iceoryx2(processes, tensor),
    }
    note(race("4 KiB there and back, untouched", contenders, repeats=5, peer="iceoryx2"))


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
