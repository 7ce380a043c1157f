"""An owner outlives exactly the work that was recorded, on the test device."""

import os
import random
import sys
import threading

import harness
import pytest
import rtorchptr as rp
import torch
from device import Dlpack, Memory, complete, handle, launch, queued, register, stream
from harness import gpu
from support import isolated


@isolated
def test_the_owner_waits_for_the_stream_where_it_was_wrapped_unlike_with_torch():
    register()
    with stream(3) as side:
        stock, ours = Memory(), Memory()
        tensors = [torch.from_dlpack(Dlpack(stock.array()).__dlpack__()), ours.tensor()]
    launch(side, stream(0), stream(4))
    del tensors
    assert stock.frees == 1
    launch(side)
    ours.assert_kept()
    assert rp.counters().pending_releases == 1
    complete(side, 1)
    ours.assert_freed()
    # Neither later work nor other streams were waited for.
    assert [queued(it) for it in (side, stream(0), stream(4))] == [1, 1, 1]


@isolated
def test_each_way_of_recording_a_stream_keeps_the_owner():
    register()
    ways = [
        rp.cuda.record_stream,
        torch.Tensor.record_stream,
        lambda t, side: t[2:].record_stream(side),
        lambda t, side: rp.wrap(t, offset=4).record_stream(side),
        lambda t, side: harness.through_dlpack(t, side),
        lambda t, side: torch.from_dlpack(t.__dlpack__()).record_stream(side),
        lambda t, side: rp.cuda.record_stream(rp.TensorPtr(t), side),
    ]
    for record in ways:
        memory, side = Memory(), stream(3, index=1)
        tensor = memory.tensor()
        record(tensor, side)
        launch(side)
        del tensor
        memory.assert_kept()
        complete(side)
        memory.assert_freed()
    assert gpu.take_log() == []


@isolated
def test_torchs_own_memory_is_passed_on_to_torch():
    register()
    Memory().tensor()
    tensor = torch.ones(2).to("sim")
    gpu.take_log()
    tensor.record_stream(stream(3))
    rp.cuda.record_stream(tensor, stream(4))
    rp.wrap(tensor, offset=4).record_stream(stream(5))
    assert gpu.take_log() == [("record_stream", number) for number in (3, 4, 5)]


@isolated
def test_memory_that_torch_took_in_is_protected_only_once_it_is_wrapped():
    register()
    memory = Memory()
    stock = torch.from_dlpack(Dlpack(memory.array()).__dlpack__())
    with pytest.raises(ValueError, match="another library's"):
        rp.cuda.record_stream(stock, stream(3))
    launch(stream(3))
    rp.cuda.record_stream(rp.wrap(stock), stream(3))
    del stock
    memory.assert_kept()
    complete(stream(3))
    memory.assert_freed()


@isolated
def test_owners_go_as_their_own_streams_finish_on_several_devices():
    register()
    rng = random.Random(5)
    streams = [stream(number, index) for number in (0, 3, 4) for index in (0, 1)]
    for _ in range(10):
        waiting, tensors, freed = {}, [], threading.Semaphore(0)
        for _ in range(12):
            first, *others = used = rng.sample(streams, rng.randint(1, 3))
            memory = Memory(on_free=freed.release)
            with first:
                tensors.append(memory.tensor(first.device_index))
            for other in others:
                tensors[-1].record_stream(other)
            waiting[memory] = set(map(handle, used))
        launch(*streams)
        tensors.clear()
        for finished in rng.sample(streams, len(streams)):
            complete(finished)
            for left in waiting.values():
                left.discard(handle(finished))
            done = [memory for memory, left in waiting.items() if not left]
            assert all(freed.acquire(timeout=20) for _ in done)
            waiting = {memory: left for memory, left in waiting.items() if left}
            if waiting:
                assert gpu.wait_for_queries(2 * len(streams))
            assert not freed.acquire(blocking=False) and not any(it.frees for it in waiting)
    rp.flush(timeout=20)
    assert rp.counters().owners_made == rp.counters().owners_released == 120


@isolated
def test_flush_waits_for_the_device_and_a_drop_does_not():
    register()
    threads, sink = [], harness.Sink()
    memory = Memory(on_free=lambda: threads.append(threading.get_ident()))
    # A second copy of the crate hands it over, and a Rust thread drops it.
    tensor = harness.from_device_ptr(memory.address, 4, stream(3), memory.array())
    tensor.record_stream(stream(4))
    launch(stream(3), stream(4))
    sink.send(tensor)
    del tensor
    complete(stream(3))
    memory.assert_kept()
    later = threading.Thread(target=lambda: gpu.wait_for_queries(20) and complete(stream(4)))
    later.start()
    rp.flush()
    assert memory.frees == 1 and threads != [threading.get_ident()]
    later.join()


@isolated
@pytest.mark.parametrize("announced", [True, False])
def test_a_release_during_a_capture_waits_for_its_end(announced):
    register()
    before, inside, other, side = Memory(), Memory(), Memory(), stream(3)
    launch(stream(0))
    before.tensor()
    elsewhere, pinned = other.tensor(), rp.cuda.pinned_empty(4)
    with side:
        captured = inside.tensor()
        harness.begin_capture() if announced else gpu.set_capturing(handle(side), True)
        with pytest.raises(RuntimeError, match="Wrap the array before the capture"):
            Memory(on_free=int).tensor()
        del elsewhere, pinned, captured
        rp.cuda.pinned_empty(4)
        complete(stream(0))
        with pytest.raises(RuntimeError, match="during this thread's graph capture"):
            rp.flush()
        flusher = threading.Thread(target=pytest.raises, args=(TimeoutError, rp.flush, 0.05))
        flusher.start()
        flusher.join()
        assert (before.frees, inside.frees, other.frees) == (0, 0, 0)
        harness.end_capture() if announced else gpu.set_capturing(handle(side), False)
    for memory in before, inside, other:
        memory.assert_freed()
    log = [what for what, _ in gpu.take_log() if not what.startswith("unpin")]
    assert log == (["begin pool", "end pool"] if announced else [])


@isolated
def test_a_capture_waits_for_a_destructor_that_has_begun():
    register()
    begun, capturing = threading.Event(), threading.Event()

    def free():
        begun.set()
        capturing.wait(0.2)
        gpu.free()

    memory = Memory(on_free=free)
    memory.tensor()
    begun.wait()
    with stream(3):
        harness.begin_capture()
        capturing.set()
        assert memory.frees == 1
        harness.end_capture()
    assert gpu.take_log() == [("begin pool", 0), ("end pool", 0)]


@isolated
def test_after_a_device_error_owners_are_leaked_and_flush_returns():
    register()
    pending, later = Memory(), Memory()
    launch(stream(0))
    pending.tensor()
    tensor = later.tensor()
    gpu.set_failed(True)
    del tensor
    rp.flush(timeout=20)
    assert (pending.frees, later.frees, rp.counters().pending_releases) == (0, 0, 0)


@isolated
def test_at_exit_pending_owners_are_leaked():
    register()
    launch(stream(0))
    with rp.cuda.trace():
        Memory(on_free=lambda: os._exit(3)).tensor()
        sys.kept = Memory(on_free=lambda: os._exit(4)).tensor()
    assert gpu.wait_for_queries(1)


@isolated
def test_a_forked_child_gets_an_error_and_frees_nothing():
    register()
    memory = Memory()
    tensors = [memory.tensor()]
    if not (child := os.fork()):
        tensors.clear()
        rp.flush(timeout=20)
        for call in Memory().tensor, lambda: rp.cuda.pinned_empty(1):
            with pytest.raises(RuntimeError, match="forked after its parent used it"):
                call()
        os._exit(memory.frees)
    assert os.waitpid(child, 0)[1] == 0
    tensors.clear()
    memory.assert_freed()


@isolated
def test_a_bad_stream_or_device_is_an_error():
    register()
    memory = Memory()
    tensor = memory.tensor()
    with pytest.raises(RuntimeError, match="sim:5 cannot be used: torch sees only 2"):
        Memory().tensor(index=5)
    with pytest.raises(RuntimeError, match="sees only 2"):
        rp.cuda.record_stream(tensor, stream(3, index=5))
    with pytest.raises(RuntimeError, match="no device sim:5"):
        tensor.record_stream(stream(3, index=5))
    with pytest.raises(RuntimeError, match="a stream of cpu cannot use memory on sim:0"):
        tensor.record_stream(torch.Stream(device="cpu"))
    with pytest.raises(ValueError, match="not a stream of a CUDA device"):
        rp.cuda.record_stream(tensor, torch.Stream(device="cpu"))
    with pytest.raises(TypeError, match="expected a torch.cuda.Stream, not int"):
        rp.cuda.record_stream(tensor, 3)
    with pytest.raises(ValueError, match="not pinned"):
        rp.cuda.record_stream(torch.ones(1), stream(3))
    del tensor
    memory.assert_freed()


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="there is a GPU")
def test_without_a_gpu_each_call_says_so():
    class Array:
        def __init__(self):
            self.__cuda_array_interface__ = {"shape": (1,), "typestr": "<f4", "data": (64, False)}

    class Producer:
        __dlpack__ = None

        def __dlpack_device__(self):
            return 2, 0

    for call in [
        lambda: rp.cuda.pinned_empty(4),
        lambda: rp.cuda.record_stream(torch.ones(1), torch.Stream(device="cpu")),
        lambda: rp.cuda.trace().__enter__(),
        lambda: rp.wrap(Array()),
        lambda: rp.wrap(Producer()),
        lambda: harness.current_stream("cuda:1"),
    ]:
        with pytest.raises(RuntimeError, match="cuda(:.)? cannot be used"):
            call()
    assert harness.pinned_buffer([1.5])[1].startswith("[1.5]: cuda cannot be used")
