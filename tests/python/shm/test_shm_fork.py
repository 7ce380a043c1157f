"""What a forked child holds, and for how long."""

import os
import resource
import signal
from queue import Full

import pytest
import rtorchptr as rp
import torch
from shm_support import (
    FORK,
    PATIENCE,
    MiB,
    as_a_main_process,
    eventually,
    filled,
    in_child,
    is_all,
    kill,
    put_and_get_forever,
    running,
    start,
    stop_with_the_lock,
    use_up_descriptors,
)

pytestmark = pytest.mark.not_under_memcheck


def has_room(queue, nbytes):
    try:
        queue.empty_tensor(nbytes, torch.uint8, timeout=0).zero_()
    except Full:
        return False
    return True


@pytest.mark.parametrize("first_to_drop", ["parent", "child"])
def test_a_fork_frees_nothing_under_the_other_side(first_to_drop):
    queue, dropped, checked = rp.shm.Queue(capacity="1MiB"), FORK.Event(), FORK.Event()
    queue.put(filled(MiB, 7))
    held = [queue.get()]

    def act(side):
        if side == first_to_drop:
            held.clear()
            dropped.set()
            assert checked.wait(PATIENCE)
        else:
            assert dropped.wait(PATIENCE)
            with pytest.raises(Full):
                queue.put_nowait(filled(MiB, 0))
            assert is_all(held.pop(), 7)
            queue.put_nowait(filled(MiB, 0))
            checked.set()

    with running(act, "child"):
        act("parent")


def test_a_child_does_not_keep_its_dead_parents_blocks():
    queue, ours, theirs = rp.shm.Queue(capacity="2MiB"), *FORK.Pipe()

    def parent():
        inherited = queue.empty_tensor(MiB, torch.uint8).fill_(7)
        if os.fork() == 0:
            ours.close()
            theirs.recv()
            theirs.send(is_all(inherited, 7))
            os._exit(0)
        _own = queue.empty_tensor(MiB, torch.uint8)
        os._exit(0)

    process = start(parent)
    eventually(lambda: process.exitcode == 0)
    _reused = queue.empty_tensor(MiB, torch.uint8, timeout=PATIENCE).zero_()
    with pytest.raises(Full):
        queue.empty_tensor(MiB, torch.uint8, timeout=0)
    ours.send("check")
    assert ours.recv()


def test_a_fork_that_may_have_no_descriptor_at_all_is_still_safe():
    def parent():
        queue = rp.shm.Queue(capacity="1MiB")
        held = [queue.empty_tensor(MiB, torch.uint8)]
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        child = os.fork()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        held.clear()
        if child == 0:
            with pytest.raises(OSError, match="none was free"):
                queue.put(1)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        with pytest.raises(Full):
            queue.put_nowait(filled(MiB, 0))

    in_child(parent)


def test_a_fork_with_every_descriptor_in_use_leaks_nothing():
    def parent():
        queues = [rp.shm.Queue(capacity="1MiB") for _ in range(3)]
        held = [queue.empty_tensor(MiB, torch.uint8).fill_(7) for queue in queues]
        wake, go = os.pipe()
        use_up_descriptors()
        if (child := os.fork()) == 0:
            os.read(wake, 1)
            for queue, tensor in zip(queues, held, strict=True):
                queue.put(is_all(tensor, 7))
            os._exit(0)
        held.clear()
        assert not any(has_room(queue, MiB) for queue in queues)
        os.write(go, b".")
        os.waitpid(child, 0)
        assert all(queue.get_nowait() and has_room(queue, MiB) for queue in queues)

    in_child(parent)


def test_a_fork_beside_a_stopped_peer_leaks_nothing():
    queue = rp.shm.Queue(capacity="1MiB")

    with running(put_and_get_forever, queue, 100, exitcode=-signal.SIGKILL) as peer:
        held = queue.empty_tensor(MiB // 2, torch.uint8)
        stop_with_the_lock(queue, peer)
        child = start(signal.pause)
        peer.kill()
    del held
    with pytest.raises(Full, match=rf"children of process {os.getpid()} .* hold 512 KiB"):
        queue.empty_tensor(MiB * 3 // 4, torch.uint8, timeout=0)
    kill(child)
    assert has_room(queue, MiB * 3 // 4)


def test_children_may_inherit_more_blocks_than_the_arena_has_references():
    def parent():
        # This leaves the arena about 5,000.
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 * MiB, 64 * MiB))
        queue, done = rp.shm.Queue(capacity="1MiB"), FORK.Event()
        held = [queue.empty_tensor(8, torch.uint8).fill_(7) for _ in range(3000)]

        def child():
            held.pop()
            done.wait(PATIENCE)
            assert is_all(torch.cat(held), 7)

        with running(child), running(child), running(child):
            held.clear()
            _others = [queue.empty_tensor(8, torch.uint8).zero_() for _ in range(1000)]
            done.set()
        _others.clear()
        assert has_room(queue, MiB)

    in_child(as_a_main_process, parent)


def test_a_child_frees_what_it_drops_and_its_own_child_keeps_what_that_inherited():
    queue, ours, theirs = rp.shm.Queue(capacity="3MiB"), *FORK.Pipe()
    held = [queue.empty_tensor(MiB, torch.uint8).fill_(value) for value in range(3)]

    def child():
        held.pop()
        if os.fork():
            return
        while theirs.recv():
            theirs.send(is_all(held.pop(), len(held)))
        os._exit(0)

    process = start(child)
    eventually(lambda: process.exitcode == 0)
    held.clear()
    others = []
    for _ in range(2):
        others.append(queue.empty_tensor(MiB, torch.uint8, timeout=0).fill_(9))
        assert not has_room(queue, MiB)
        ours.send(True)
        assert ours.recv()
    assert has_room(queue, MiB)
    ours.send(False)
