"""Where the memory is, what holds it, and when it comes back."""

import gc
import mmap
import os
import resource
import signal
import struct
from queue import Full

import pytest
import rtorchptr as rp
import torch
from hypothesis import given
from hypothesis import strategies as st
from shm_support import (
    FORK,
    PATIENCE,
    MiB,
    arena_fd,
    arena_of,
    eventually,
    filled,
    in_child,
    is_all,
    is_asleep,
    kill,
    mappings,
    resident,
    running,
    start,
)

pytestmark = pytest.mark.not_under_memcheck


def test_an_arena_is_one_sealed_anonymous_file_that_goes_with_its_last_user():
    gc.collect()
    descriptors = set(os.listdir("/proc/self/fd"))
    queue = rp.shm.Queue()
    assert os.readlink(f"/proc/self/fd/{arena_fd(queue)}") == "/memfd:rtorchptr (deleted)"
    with pytest.raises(PermissionError):
        os.ftruncate(arena_fd(queue), 0)
    queue.put([torch.ones(2), torch.ones(3)])
    kept = queue.get()
    arena = arena_of(kept[0])
    queue.close()
    assert [inode for inode, _ in mappings()].count(arena) == 1
    del kept
    eventually(lambda: arena not in dict(mappings()))
    assert set(os.listdir("/proc/self/fd")) <= descriptors


@given(st.lists(st.tuples(st.integers(1, 20_000), st.integers(0, 30), st.booleans()), max_size=60))
def test_live_blocks_never_overlap_and_free_ones_join_up(steps):
    queue, live = rp.shm.Queue(capacity="2MiB"), []
    for value, (nbytes, victim, is_copied) in enumerate(steps):
        queue.put(
            filled(nbytes, value)
            if is_copied
            else queue.empty_tensor(nbytes, torch.uint8).fill_(value)
        )
        live.append((queue.get(), value))
        del live[victim : victim + 1]
    assert all(is_all(*pair) and pair[0].data_ptr() % 64 == 0 for pair in live)
    live.clear()
    queue.empty_tensor(2 * MiB, torch.uint8, timeout=0)


def test_unused_pages_go_back_to_the_system():
    queue = rp.shm.Queue()
    for nbytes in [32 * MiB, 100, 32 * MiB]:
        queue.put(filled(nbytes, 9))
    assert resident(queue) >= 64 * MiB
    queue.get()
    between = queue.get()
    told = FORK.Event()
    holder = start(lambda: (queue.get(), told.set(), signal.pause()))
    assert told.wait(PATIENCE)
    kill(holder)
    eventually(lambda: resident(queue) < MiB // 4)
    assert is_all(between, 9)


def test_a_full_arena_times_out_and_says_what_holds_it():
    queue, told, done = rp.shm.Queue(capacity="4MiB"), FORK.Event(), FORK.Event()

    def hold():
        _held = queue.empty_tensor(2 * MiB, torch.uint8)
        told.set()
        done.wait(PATIENCE)

    with running(hold) as holder:
        assert told.wait(PATIENCE)
        _ours = [queue.empty_tensor(MiB // 4, torch.uint8) for _ in range(2)]
        queue.put(filled(MiB, 0))
        with pytest.raises(Full) as raised:
            queue.put(filled(MiB, 0), timeout=0.05)
        done.set()
    assert str(raised.value).startswith(
        f"the arena of 4 MiB has no room for 1 MiB: process {holder.pid} holds 2 MiB in 1 "
        f"block, 1 MiB is in 1 queued item, process {os.getpid()} (this one) holds 512 KiB in "
        "2 blocks, and the largest free stretch is 5"
    )


def test_a_full_arena_blocks_until_a_tensor_is_dropped():
    queue = rp.shm.Queue(capacity="1MiB")
    queue.put(filled(MiB, 1))
    with running(queue.put, filled(MiB, 2)) as producer:
        kept = queue.get()
        eventually(lambda: is_asleep(producer.pid))
        assert queue.empty() and is_all(kept, 1)
        del kept
        assert is_all(queue.get(timeout=PATIENCE), 2)


def test_an_item_larger_than_the_arena_is_refused_at_once():
    queue = rp.shm.Queue(capacity="1MiB")
    half = queue.empty_tensor(MiB // 2, torch.uint8)
    for item in [filled(2 * MiB, 0), bytes(2 * MiB), [half, filled(MiB * 3 // 4, 0)]]:
        with pytest.raises(ValueError, match="can never fit an arena of 1 MiB"):
            queue.put(item)
    with pytest.raises(ValueError, match="needs 4 MiB"):
        queue.empty_tensor(MiB)


@pytest.mark.parametrize("make", [torch.empty, rp.shm.empty])
def test_ten_thousand_tensors_are_held_with_256_descriptors(make):
    def produce(queue):
        for value in range(10_000):
            queue.put(make(16).fill_(value))

    def consume():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        queue = rp.shm.Queue(100)
        producer = os.fork() or (produce(queue), os._exit(0))
        held = [queue.get(timeout=PATIENCE) for _ in range(10_000)]
        assert os.waitpid(producer, 0)[1] == 0
        assert torch.stack(held)[:, -1].tolist() == list(range(10_000))

    in_child(consume)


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


def test_holders_ids_come_round_without_taking_a_living_ones():
    queue = rp.shm.Queue(capacity="1MiB")
    mmap.mmap(arena_fd(queue), mmap.PAGESIZE)[44:48] = struct.pack("I", 2**31 - 1)
    held = [queue.empty_tensor(MiB, torch.uint8)]
    for _ in range(3):
        in_child(lambda: queue.put(len(held)))
    with pytest.raises(Full, match=rf"{os.getpid()} \(this one\) holds 1 MiB"):
        queue.empty_tensor(MiB, torch.uint8, timeout=0)
    held.clear()
    assert [queue.get_nowait() for _ in range(3)] == [1] * 3
    queue.empty_tensor(MiB, torch.uint8, timeout=0)


def test_a_fork_with_no_descriptor_to_spare_is_still_safe():
    def parent():
        queue = rp.shm.Queue(capacity="1MiB")
        held = [queue.empty_tensor(MiB, torch.uint8)]
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        child = os.fork()
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        held.clear()
        if child == 0:
            with pytest.raises(OSError, match="no descriptor was free"):
                queue.put(1)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        with pytest.raises(Full):
            queue.put_nowait(filled(MiB, 0))

    in_child(parent)
