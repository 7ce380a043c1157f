"""The limit on the bytes that wait for a stream."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import rtorchptr as rp
import torch
from driver import Gate
from foreign import Memory, N, scratch_for_a_capture
from gpu import on_gpu


def test_the_limit_is_set_as_people_write_sizes():
    assert rp.cuda.set_pending_limit("2 KiB") == 1 << 30
    assert rp.cuda.set_pending_limit(None) == 2048
    with pytest.raises(ValueError, match="is not a size"):
        rp.cuda.set_pending_limit("lots")
    assert rp.cuda.set_pending_limit(1 << 30) is None
    assert rp.cuda.pending_bytes() == 0


@on_gpu
def test_past_the_limit_wrapping_and_pinning_wait_for_the_device():
    rp.cuda.set_pending_limit(2 * N)
    side = torch.cuda.Stream()
    allocated = rp.Allocator.of("cuda").allocate(N)
    for wrap in [
        Memory().tensor,
        Memory(pinned=True).tensor,
        lambda: rp.cuda.pinned_empty(1),
        lambda: allocated.on_free(int),
    ]:
        memories = [Memory() for _ in range(3)]
        with ThreadPoolExecutor(1) as pool, side, Gate(side) as gate:
            for memory in memories:
                memory.tensor()
            assert rp.cuda.pending_bytes() == 3 * N
            rp.wrap(bytearray(4))
            wrapping = pool.submit(wrap)
            assert not wait([wrapping], timeout=0.05).done
            gate.open()
            wrapping.result(timeout=20)
        del wrapping
        rp.flush(timeout=20)
        assert rp.cuda.pending_bytes() == 0


def during_the_next_wrap(function, *arguments):
    before = rp.counters().owners_made

    def call():
        while rp.counters().owners_made == before:
            os.sched_yield()
        function(*arguments)

    threading.Thread(target=call, daemon=True).start()


@on_gpu
def test_the_wait_ends_on_ctrl_c_or_a_higher_limit_and_loses_nothing():
    rp.cuda.set_pending_limit(0)
    # A background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    first, second, third = Memory(), Memory(), Memory()
    with Gate(torch.cuda.current_stream()):
        first.tensor()
        with pytest.raises(KeyboardInterrupt):
            during_the_next_wrap(os.kill, os.getpid(), signal.SIGINT)
            second.tensor()
        second.assert_kept()
        during_the_next_wrap(rp.cuda.set_pending_limit, None)
        third.tensor()
    for memory in first, second, third:
        memory.assert_freed()


@on_gpu
def test_there_is_no_wait_inside_a_destructor_or_a_capture():
    side, scratch, inner = torch.cuda.Stream(), scratch_for_a_capture(), Memory()
    wrapped, graph = threading.Event(), torch.cuda.CUDAGraph()
    outer = Memory(on_free=lambda: (inner.tensor(), wrapped.set())).tensor()
    with side:
        stuck = Memory().tensor()
    rp.cuda.set_pending_limit(0)
    with Gate(side):
        del stuck, outer
        assert wrapped.wait(4)
        with torch.cuda.Stream():
            graph.capture_begin()
            scratch.fill_(1)
            signal.alarm(4)
            pinned = rp.cuda.pinned_empty(1)
            signal.alarm(0)
            graph.capture_end()
    assert pinned.is_pinned()


@on_gpu
@pytest.mark.soak
def test_the_wait_gives_up_once_on_a_destructor_that_is_waiting_for_it():
    begun, lock, later = threading.Event(), threading.Lock(), [Memory() for _ in range(20)]
    with lock:
        Memory(on_free=lambda: (begun.set(), lock.acquire())).tensor()
        begun.wait()
        rp.cuda.set_pending_limit(0)
        signal.alarm(30)
        for memory in later:
            memory.tensor()
    later[-1].assert_freed()
