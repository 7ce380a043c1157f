"""Publishers and subscribers that are slow, forked, killed or false."""

import ctypes
import errno
import itertools
import os
import platform
import random
import signal
import socket
import struct
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import memfd
import pytest
import rtorchptr as rp
from shm_support import (
    FORK,
    PATIENCE,
    MiB,
    eventually,
    filled,
    in_child,
    is_all,
    is_readable,
    kill,
    plain_socket,
    running,
    start,
)
from support import isolated

pytestmark = pytest.mark.not_under_memcheck
NAME = "memfd:rtorchptr-weights"


def versions(pid="self"):
    """The inode of each that a process has mapped or open."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    found = {int(line.split()[4]) for line in lines if NAME in line}
    for fd in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            found |= {fd.stat().st_ino} if NAME in os.readlink(fd) else set()
    return found


def version(value):
    return {"a": filled(MiB, value), "b": filled(100, value)}


def await_version(weights, number):
    while weights.version != number:
        assert weights.wait(PATIENCE)
        latest = weights.latest()
    return latest


@isolated
def test_a_version_goes_with_its_last_reader_and_a_stopped_one_pins_only_its_own():
    with (
        tempfile.TemporaryDirectory() as folder,
        rp.shm.Publisher(path := f"{folder}/w") as publisher,
    ):
        ours, theirs = FORK.Pipe()

        def read():
            weights = rp.shm.Subscriber(path)
            kept = weights.latest()
            theirs.send("ready")
            theirs.recv()
            assert is_all(await_version(weights, 9)["a"], 9) and is_all(kept.pop("a"), 1)
            kept.clear()
            eventually(lambda: len(versions()) == 1)

        publisher.publish(version(1))
        with running(read) as reader:
            ours.recv()
            first = versions()
            os.kill(reader.pid, signal.SIGSTOP)
            os.waitpid(reader.pid, os.WUNTRACED)
            for value in range(2, 10):
                publisher.publish(version(value))
            eventually(lambda: len(versions()) == 1)
            sockets = [
                it
                for it in Path(f"/proc/{reader.pid}/fdinfo").iterdir()
                if "scm_fds" in it.read_text()
            ]
            assert versions(reader.pid) == first != versions()
            assert [it.read_text().split()[-1] for it in sockets].count("0") == len(sockets) > 0
            os.kill(reader.pid, signal.SIGCONT)
            ours.send("go on")
    assert not versions() and not os.path.exists(path)


def test_a_readers_writes_reach_nobody_else(path):
    with rp.shm.Publisher(path) as publisher:
        publisher.publish(version(1))
        inherited = rp.shm.Subscriber(path).latest()
        in_child(lambda: (inherited["a"].zero_(), rp.shm.Subscriber(path).latest()["a"].zero_()))
        assert is_all(inherited["a"], 1) and is_all(rp.shm.Subscriber(path).latest()["a"], 1)


def test_readers_stay_whole_through_kills_and_follow_each_successor(path):
    def publish(first):
        publisher = rp.shm.Publisher(path)
        # A child that outlives it, as a loader's worker may, must not stand in its successor's way.
        if os.fork() == 0:
            os.close(alive[1])
            os._exit(len(os.read(alive[0], 1)))
        for number in itertools.count(first):
            publisher.publish(version(number % 256), number=number)

    weights, choose, alive = rp.shm.Subscriber(path), random.Random(0), os.pipe()
    try:
        for first in range(10**6, 16 * 10**6, 10**6):
            publisher = start(publish, first)
            while (weights.version or 0) < first:
                assert weights.wait(PATIENCE)
                latest = weights.latest()
                assert all(is_all(tensor, weights.version % 256) for tensor in latest.values())
            time.sleep(choose.uniform(0, 0.005))
            publisher.kill()
            eventually(lambda publisher=publisher: publisher.exitcode)
    finally:
        kill(publisher)
        list(map(os.close, alive))


def test_a_publisher_that_closes_leaves_its_last_version(path):
    with rp.shm.Publisher(path) as publisher:
        weights = rp.shm.Subscriber(path)
        with pytest.raises(OSError, match="in use"):
            rp.shm.Publisher(path)
        for value in range(3):
            publisher.publish(version(value))
    assert is_all(await_version(weights, 3)["a"], 2)


def test_a_forked_child_can_subscribe_and_cannot_publish(path):
    def child():
        with pytest.raises(ValueError, match="parent process"):
            publisher.publish({})
        publisher.close()
        assert is_readable(weights) and is_all(weights.latest()["a"], 1)
        ready.set()
        assert is_all(await_version(weights, 2)["a"], 2)

    publisher, ready = rp.shm.Publisher(path), FORK.Event()
    publisher.publish(version(1))
    weights = rp.shm.Subscriber(path)
    with running(child):
        assert ready.wait(PATIENCE) and is_readable(weights) and path.exists()
        publisher.publish(version(2))
    assert is_all(await_version(weights, 2)["a"], 2)


def file_of(*words, seals=memfd.WRITE | memfd.SHRINK | memfd.GROW, size=256):
    fd = memfd.create()
    os.write(fd, struct.pack(f"{len(words)}Q", *words).ljust(256, b"\7"))
    os.ftruncate(fd, size)
    memfd.seal(fd, seals)
    return fd


# Where the manifest ends; one storage of 8 bytes; one tensor, "a", of 8 uint8.
GOOD = [128, 1, 0, 8, 1, 1, ord("a"), 0, 0, 0, 0, 1, 8, 1]


def test_nothing_from_a_publisher_is_trusted(path):
    def offer(fd, magic=b"rtweight", protocol=1):
        def answer():
            with server.accept()[0] as peer:
                socket.send_fds(peer, [struct.pack("<8sQQ", magic, protocol, 5)], [fd])
                peer.recv(100)

        with running(answer), rp.shm.Subscriber(path) as weights:
            os.close(fd)
            return weights.latest()

    with plain_socket() as server:
        server.bind(str(path))
        server.listen()
        assert offer(file_of(*GOOD))["a"].tolist() == [7] * 8
        for fd, packet, complaint in [
            (file_of(*GOOD), {"protocol": 2}, "version 2 .* upgrade rtorchptr in this one"),
            (file_of(*GOOD), {"magic": b"rtorchpt"}, "not a publisher"),
            (file_of(*GOOD, seals=memfd.SHRINK), {}, "not sealed"),
            (file_of(*GOOD, size=1 << 40), {}, "not all been written"),
            (file_of(*GOOD, size=0), {}, "not all been written"),
            (file_of(*GOOD[:6], 255, *GOOD[7:]), {}, "UTF-8"),
        ]:
            with pytest.raises(ConnectionError, match=complaint):
                offer(fd, **packet)
        for place in set(range(len(GOOD))) - {6}:
            with pytest.raises(ConnectionError):
                offer(file_of(*GOOD[:place], 2**63 + 7, *GOOD[place + 1 :]))


def test_a_false_subscriber_is_told_the_protocol_and_harms_no_other(path):
    with rp.shm.Publisher(path) as publisher, plain_socket() as newer, plain_socket() as deaf:
        publisher.publish(version(1))
        newer.connect(str(path))
        newer.send(struct.pack("<8sQ", b"rtweight", 2))
        assert socket.recv_fds(newer, 100, 1)[:2] == (struct.pack("<8sQQ", b"rtweight", 1, 0), [])
        deaf.connect(str(path))
        with pytest.raises(OSError):
            while True:
                deaf.send(struct.pack("<8sQQ", b"rtweight", 1, 0))
        assert is_all(rp.shm.Subscriber(path).latest()["a"], 1)


@pytest.mark.parametrize("name", ["deep/" * 60 + "w", "deep/" + "w" * 200])
def test_a_path_may_have_any_length_and_a_dead_publishers_is_taken_over(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(parents=True)
    in_child(lambda: (rp.shm.Publisher(path), os._exit(0)))
    with rp.shm.Publisher(path) as publisher:
        publisher.publish(version(1))
        assert is_all(rp.shm.Subscriber(path).latest()["a"], 1)
        with pytest.raises(OSError, match="in use"):
            rp.shm.Publisher(path)
    assert not os.listdir(path.parent)


def test_of_publishers_that_race_for_a_dead_ones_socket_one_wins(path):
    def race():
        barrier.wait()
        with suppress(OSError):
            return rp.shm.Publisher(path)

    barrier = FORK.Barrier(2)
    for _ in range(300):
        with plain_socket() as dead:
            dead.bind(str(path))
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            os.write(writing, b"1" if (_kept := race()) else b"0")
            barrier.wait()
            os._exit(0)
        ours = race()
        assert bool(ours) + int(os.read(reading, 1)) == 1
        barrier.wait()
        os.waitpid(pid, 0), os.close(reading), os.close(writing)
        ours = path.unlink(missing_ok=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it has the number of a system call")
@isolated
def test_weights_arrive_where_holes_cannot_be_sought():
    """A filter answers `lseek(_, _, SEEK_HOLE)` with EINVAL, as gVisor does for a memfd."""
    load, equals, answer = 0x20, 0x15, 0x06
    rules = [(load, 0, 0, 0), (equals, 0, 3, 8), (load, 0, 0, 32), (equals, 0, 1, os.SEEK_HOLE)]
    rules += [(answer, 0, 0, 0x50000 + errno.EINVAL), (answer, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in rules))
    prctl, no_new_privileges, seccomp = ctypes.CDLL(None).prctl, 38, 22
    prctl(no_new_privileges, 1, 0, 0, 0)
    prctl(seccomp, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0)
    with pytest.raises(OSError, match="Invalid argument"):
        os.lseek(memfd.create(), 0, os.SEEK_HOLE)
    with tempfile.TemporaryDirectory() as folder, rp.shm.Publisher(f"{folder}/w") as publisher:
        publisher.publish(version(1))
        assert is_all(rp.shm.Subscriber(f"{folder}/w").latest()["a"], 1)
