"""Where the memory is, what holds it, and when it comes back."""

import gc
import mmap
import os
import resource
import signal
import struct
import warnings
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
    tighten,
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
    # The second is the page that keeps this process a member.
    assert [inode for inode, _ in mappings()].count(arena) == 2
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
        "2 blocks, and 5"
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


def test_kept_labels_leave_the_rest_of_the_capacity_whole():
    queue = rp.shm.Queue(capacity="16MiB")
    for label in range(15):
        queue.put((filled(MiB, 0), filled([8, 40_000][label % 2], label)))
    labels = [queue.get()[1] for _ in range(15)]
    queue.put(filled(15 * MiB, 99), timeout=0)
    in_child(lambda: queue.put(queue.get()))
    assert is_all(queue.get(), 99) and all(map(is_all, labels, range(15)))
    eventually(lambda: resident(queue) < MiB)


def test_a_waiter_that_is_stopped_holds_nobody_up():
    queue = rp.shm.Queue(capacity="4MiB")
    queue.put(filled(2 * MiB, 1))

    def is_refused():
        try:
            queue.empty_tensor(1, timeout=0)
        except Full as error:
            return "earlier senders" in str(error)

    with running(queue.put, filled(3 * MiB, 2), exitcode=-signal.SIGKILL) as waiter:
        eventually(lambda: is_refused() and is_asleep(waiter.pid))
        os.kill(waiter.pid, signal.SIGSTOP)
        queue.put(3, timeout=PATIENCE)
        waiter.kill()
    assert queue.qsize() == 2


@pytest.mark.soak
def test_a_wait_of_half_a_minute_warns():
    queue = rp.shm.Queue(capacity="1MiB")
    _held = queue.empty_tensor(MiB, torch.uint8)
    with (
        warnings.catch_warnings(action="error"),
        pytest.raises(RuntimeWarning, match="holds 1 MiB"),
    ):
        queue.put(filled(MiB, 0))


def test_share_memory_leaves_a_tensor_in_its_arena():
    queue, layer = rp.shm.Queue(capacity="1MiB"), torch.nn.Linear(2, 2)
    queue.put(layer)
    received = queue.get()
    for tensor in [rp.shm.empty(4), queue.empty_tensor(4)[1:], received.weight]:
        address = tensor.data_ptr()
        assert tensor.is_shared() and tensor.share_memory_().data_ptr() == address
    assert arena_of(received.share_memory().bias)
    assert not layer.bias.is_shared() and layer.share_memory().bias.is_shared()


@pytest.mark.parametrize("limit", [resource.RLIMIT_FSIZE, resource.RLIMIT_AS])
def test_shm_empty_grows_within_a_limit_that_a_queue_names(limit):
    def grow():
        tighten(limit, 400 * MiB)
        with pytest.raises((OSError, MemoryError), match="ulimit -f|map an arena"):
            rp.shm.Queue(capacity="1GiB")
        tensors = [rp.shm.empty(10 * MiB, torch.uint8)[:1].fill_(value) for value in range(24)]
        assert torch.cat(tensors).tolist() == list(range(24))

    in_child(grow)
