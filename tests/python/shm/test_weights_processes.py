"""Publishers and subscribers that are slow, forked, killed or false."""

import importlib.util
import itertools
import os
import random
import runpy
import signal
import socket
import struct
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty

import memfd
import pytest
import rtorchptr as rp
import torch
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


def serve_through_kills(name):
    """Checks every answer of the example's workers against the trainer's, for that version."""
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/live_weights.py"))
    steps, log, requests, answers = (rp.shm.Queue() for _ in range(4))
    choose, expected, served, lives = random.Random(0), {}, set(), itertools.count(1)

    def begin(role):
        if role:
            return start(example["serve"], name, path, requests, answers)
        return start(example["train"], name, path, 1000 * next(lives), steps, log)

    def check():
        # A worker may be killed with a request.
        with suppress(Empty):
            number, rows = answers.get(timeout=0.02)
            while not log.empty():
                expected.update([log.get()])
            torch.testing.assert_close(rows, expected[number], rtol=0, atol=1e-6)
            # A mix of two versions would then show.
            assert not torch.allclose(rows, expected.get(number - 1, -rows), rtol=0, atol=1e-5)
            served.add(number)

    with tempfile.TemporaryDirectory() as folder:
        path, deadline = Path(folder, "w"), time.monotonic() + 180
        processes, kills = [begin(role) for role in range(4)], 0
        try:
            while len(served) < 100:
                assert time.monotonic() < deadline and all(it.is_alive() for it in processes)
                for queue, item in [(steps, True), (requests, example["TEXTS"])]:
                    if queue.empty():
                        queue.put(item)
                check()
                if len(served) > 8 * (kills + 1):
                    victim = choose.randrange(4) if kills % 3 else 0
                    kill(processes[victim])
                    processes[victim], kills = begin(victim), kills + 1
        finally:
            list(map(kill, processes))


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
@isolated
def test_the_example_serves_a_hundred_versions_through_kills():
    import transformers

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "tensor", "pointer"]
        Path(folder, "vocab.txt").write_text("\n".join(words))
        sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
        config = transformers.BertConfig(vocab_size=len(words), intermediate_size=8, **sizes)
        torch.manual_seed(0)
        transformers.BertModel(config).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(folder)
        serve_through_kills(folder)


@pytest.mark.soak
@isolated
def test_the_example_serves_minilm_through_kills():
    serve_through_kills("sentence-transformers/all-MiniLM-L6-v2")
