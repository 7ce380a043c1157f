"""`listen` and `connect`, with peers that behave and peers that do not."""

import os
import signal
import socket
import stat
import struct
import subprocess
import sys
from pathlib import Path

import memfd
import pytest
import rtorchptr as rp
import torch
from shm_support import (
    PATIENCE,
    MiB,
    as_a_main_process,
    filled,
    finish,
    in_child,
    is_all,
    is_readable,
    plain_socket,
    running,
    start,
    use_up_descriptors,
)

pytestmark = pytest.mark.not_under_memcheck

ROOT = Path(__file__).parents[3]
# That of the arena's layout.
VERSION = 4


@pytest.fixture
def listener(path):
    with rp.shm.listen(path) as listener:
        yield listener


def test_tensors_and_bytes_go_both_ways(path, listener):
    def client():
        connection, base = rp.shm.connect(path), torch.arange(6.0)
        shared, own = connection.empty_tensor(2).zero_(), rp.shm.empty(2).zero_()
        connection.send(base, base[1::2], shared, own, data=bytearray(b"label"))
        assert connection.recv(PATIENCE) == ([], b"done")
        assert is_all(shared, 1) and is_all(own, 1) and base[1] == 1

    with running(client), listener.accept(PATIENCE) as connection:
        (base, odd, *shared), label = connection.recv(PATIENCE)
        base.neg_()
        assert (odd.tolist(), label) == ([-1, -3, -5], b"label")
        for tensor in shared:
            tensor.fill_(1)
        connection.send(data=b"done")


def test_only_dense_tensors_and_bytes_are_sent(path, listener):
    client = rp.shm.connect(path)
    for bad in [{"a": 1}, b"bytes", torch.eye(2).to_sparse(), torch.ones(2, device="meta")]:
        with pytest.raises(TypeError):
            client.send(bad)
    with pytest.raises(TypeError):
        client.send(data="text")
    client.close()
    with pytest.raises(ValueError, match="closed"):
        client.recv()


def test_the_descriptors_are_readable_exactly_when_there_is_news(path, listener):
    assert not is_readable(listener)
    with pytest.raises(TimeoutError):
        listener.accept(0)
    client = rp.shm.connect(path)
    assert is_readable(listener)
    server = listener.accept(0)
    for sender, receiver in [(client, server), (server, client)]:
        for number in range(1000):
            sender.send(data=b"%d" % number)
        for number in range(1000):
            assert is_readable(receiver) and not is_readable(sender)
            assert receiver.recv(0).data == b"%d" % number
        assert not is_readable(receiver)
        with pytest.raises(TimeoutError):
            receiver.recv(0)
    client.close()
    assert is_readable(server)


def test_what_a_killed_peer_sent_arrives_before_the_end(path, listener):
    def client():
        connection = rp.shm.connect(path)
        connection.send(filled(MiB, 1))
        connection.send(rp.shm.empty(MiB, torch.uint8).fill_(2))
        os.kill(os.getpid(), signal.SIGKILL)

    finish(start(client), -signal.SIGKILL)
    server = listener.accept(0)
    with pytest.raises(BrokenPipeError):
        server.send()
    assert all(is_all(server.recv().tensors[0], value) for value in [1, 2])
    with pytest.raises(EOFError):
        server.recv()


def test_a_peer_that_leaves_messages_unread_loses_none_of_its_own(path, listener):
    client, server = rp.shm.connect(path, capacity="1MiB"), listener.accept()
    server.send(rp.shm.empty(1), filled(MiB, 0))
    client.send(rp.shm.empty(1).fill_(3))
    client.close()
    assert server.recv().tensors[0] == 3
    with pytest.raises(BrokenPipeError):
        server.empty_tensor(MiB, torch.uint8)


def test_a_path_is_taken_over_only_from_the_dead(path):
    with pytest.raises(FileNotFoundError, match=str(path)):
        rp.shm.connect(path)
    in_child(lambda: (rp.shm.listen(path), os._exit(0)))
    with pytest.raises(ConnectionRefusedError):
        rp.shm.connect(path)
    with rp.shm.listen(path) as listener:
        in_child(listener.close)
        with pytest.raises(OSError, match="in use"):
            rp.shm.listen(path)
        rp.shm.connect(path).send(data=b"still ours")
        assert listener.accept(0).recv().data == b"still ours"
    assert not path.exists()
    path.write_text("precious")
    with pytest.raises(OSError, match="in use"):
        rp.shm.listen(path)
    assert path.read_text() == "precious"
    with pytest.raises(ValueError, match="cannot be"):
        rp.shm.listen("")


def test_the_socket_file_is_private(path, listener):
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def greet(path, words, fds):
    peer = plain_socket()
    peer.connect(str(path))
    socket.send_fds(peer, [struct.pack("<8sQ", *words)], fds)
    return peer


def finds_nobody(listener):
    with pytest.raises(TimeoutError):
        listener.accept(0)


def test_a_silent_client_holds_nobody_up_and_is_not_dropped(path, listener):
    queue, late = rp.shm.Queue(capacity="1MiB"), plain_socket()
    late.connect(str(path))
    with plain_socket() as gone:
        gone.connect(str(path))
        with pytest.raises(TimeoutError):
            listener.accept(0)
    rp.shm.connect(path).send(data=b"prompt")
    assert listener.accept(0).recv().data == b"prompt" and not is_readable(listener)
    socket.send_fds(late, [struct.pack("<8sQ", b"rtorchpt", VERSION)], queue._shared.fds()[:2])
    assert is_readable(listener)
    # A child has no part in the clients that its parent has begun with.
    in_child(finds_nobody, listener)
    queue.put(torch.ones(1))
    assert listener.accept(0).recv(0).tensors == [1]
    late.close()


def test_no_client_is_lost_for_want_of_descriptors(path):
    def serve():
        listener, seen, refusals = rp.shm.listen(path), b"", 0
        for number in range(4):
            in_child(lambda number=number: rp.shm.connect(path).send(data=b"%d" % number))
        spare = use_up_descriptors()
        while len(seen) < 4:
            try:
                seen += listener.accept(0).recv(0).data
            except OSError as error:
                assert "open files" in str(error)
                refusals += 1
                os.close(spare.pop())
        assert seen == b"0123" and refusals >= 4

    in_child(as_a_main_process, serve)


def test_pipelined_requests_are_all_answered(path, listener):
    def serve():
        peer = listener.accept(PATIENCE)
        for _ in range(50):
            peer.send(peer.recv(PATIENCE).tensors[0] + 1, timeout=PATIENCE)

    def ask():
        for number in range(50):
            client.send(filled(MiB, number), timeout=PATIENCE)

    with running(serve), rp.shm.connect(path, capacity="2MiB") as client, running(ask):
        assert all(is_all(client.recv(PATIENCE).tensors[0], number + 1) for number in range(50))


def test_a_connection_that_is_first_polled_late_is_readable_only_with_news(path, listener):
    client, server = rp.shm.connect(path), listener.accept()
    for sender, receiver, unread in [(client, server, 0), (server, client, 1)]:
        for _ in range(1 + unread):
            sender.send()
        receiver.recv(0)
        assert is_readable(receiver) == unread


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be a second user")
def test_another_user_is_refused_by_both_ends(path, listener):
    path.parent.chmod(0o755)
    path.chmod(0o666)

    def stranger():
        os.setuid(65534)
        with pytest.raises(PermissionError, match="another user"):
            rp.shm.connect(path)
        queue = rp.shm.Queue()
        greet(path, (b"rtorchpt", VERSION), queue._shared.fds()[:2])

    in_child(stranger)
    with pytest.raises(TimeoutError):
        listener.accept(0)


def test_another_version_is_named_at_both_ends(path, listener):
    peer = greet(path, (b"rtorchpt", 1), [])
    with pytest.raises(
        ConnectionError, match=f"version 1 .* has {VERSION}: upgrade rtorchptr in the other"
    ):
        listener.accept()
    assert peer.recv(100) == struct.pack("<8sQ", b"rtorchpt", VERSION)

    with plain_socket() as newer:
        newer.bind(str(path.with_name("newer")))
        newer.listen()
        client = rp.shm.connect(path.with_name("newer"))
        with newer.accept()[0] as refusing:
            refusing.send(struct.pack("<8sQ", b"rtorchpt", 99))
    for call in [client.recv, client.send]:
        with pytest.raises(
            ConnectionError, match=f"version 99 .* has {VERSION}: upgrade rtorchptr in this one"
        ):
            call()


@pytest.mark.parametrize(
    ("words", "seals", "complaint"),
    [
        ((b"rtorchpt", VERSION, MiB), 0, "not sealed"),
        ((b"rtorchpt", VERSION, MiB), memfd.SHRINK, "does not match its capacity"),
        ((b"rtorchpt", VERSION, 2**64 - 1), memfd.SHRINK, "does not match its capacity"),
        ((b"rtorchpt", 9, MiB), memfd.SHRINK, "version 9"),
        ((b"whatever", 1, MiB), memfd.SHRINK, "not using rtorchptr"),
    ],
)
def test_a_false_arena_is_refused(path, listener, words, seals, complaint):
    with open(memfd.create(), "wb", buffering=0) as file:
        file.write(struct.pack("8sQQ", *words))
        memfd.seal(file, seals)
        greet(path, (b"rtorchpt", VERSION), [file.fileno()] * 2).close()
    with pytest.raises(ConnectionError, match=complaint):
        listener.accept()
    rp.shm.connect(path).send(data=b"next")
    assert listener.accept().recv().data == b"next"


@pytest.mark.cargo
def test_a_rust_producer_feeds_a_python_consumer(path):
    command = [sys.executable, ROOT / "examples/shm_consumer.py", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as consumer:
        try:
            assert consumer.stdout.readline().startswith("listening")
            cargo = ["cargo", "run", "--locked", "--package", "rtorchptr-arena", "--example"]
            subprocess.run([*cargo, "shm_producer", path], cwd=ROOT, check=True)
            lines = consumer.communicate(timeout=PATIENCE)[0].splitlines()
        finally:
            consumer.kill()
    assert lines == [f"frame {number}: (3, 480, 640), mean {number}" for number in range(100)]
    assert consumer.returncode == 0
