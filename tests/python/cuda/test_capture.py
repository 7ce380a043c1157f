"""A release neither breaks a graph capture nor becomes a part of it."""

import contextlib
import ctypes
import threading

import pytest
import rtorchptr as rp
import torch
from driver import GLOBAL, PER_THREAD, Gate, call, status
from foreign import Memory, N, on_a_new_thread, scratch_for_a_capture
from gpu import on_gpu, use


def unpooled():
    """Its owner calls `cudaFree`, as no thread may during a capture."""
    memory = Memory()
    memory.on_free = lambda: status(0, "cuMemFree_v2", memory.address)
    return memory


@contextlib.contextmanager
def by_torch(stream, graph=None):
    # `torch.cuda.graph` would first wait for the device.
    graph = graph or torch.cuda.CUDAGraph()
    with stream:
        graph.capture_begin()
        try:
            yield
        finally:
            graph.capture_end()


@contextlib.contextmanager
def by_another_library(stream):
    with stream:
        call(0, "cuStreamBeginCapture_v2", stream.cuda_stream, GLOBAL)
        yield
        call(0, "cuStreamEndCapture", stream.cuda_stream, ctypes.byref(ctypes.c_void_p()))


@on_gpu
def test_with_stock_torch_a_release_breaks_the_capture():
    tensor, side = unpooled().stock_tensor(), torch.cuda.Stream()
    with pytest.raises(AssertionError, match="CUDA error 901"), by_another_library(side):
        del tensor


@on_gpu
@pytest.mark.parametrize("allocator", ["native", "cudaMallocAsync"])
def test_a_release_during_a_capture_waits_for_its_end(allocator):
    use(allocator)
    side, scratch = torch.cuda.Stream(), scratch_for_a_capture()
    for capture in by_torch, by_another_library:
        before, inside, other, late = unpooled(), unpooled(), unpooled(), Memory(on_free=int)
        elsewhere, pinned = other.tensor(), rp.cuda.pinned_empty(4)
        with side:
            captured = inside.tensor()
        with torch.cuda.Stream() as busy:
            gate = Gate(busy)
            before.tensor()
        with capture(side):
            scratch.fill_(1)
            with pytest.raises(RuntimeError, match="Wrap the array before the capture"):
                late.tensor()
            del elsewhere, pinned, captured
            rp.cuda.pinned_empty(4)
            gate.open()
            with pytest.raises(RuntimeError, match="during this thread's graph capture"):
                rp.flush()
            on_a_new_thread(before.assert_kept)
            assert (before.frees, inside.frees, other.frees) == (0, 0, 0)
        for memory in before, inside, other:
            memory.assert_freed()


@on_gpu
def test_a_capture_of_a_threads_own_stream_is_seen_from_the_polling_thread():
    memory = unpooled()
    with torch.cuda.Stream():
        tensor = memory.tensor()
    with by_another_library(torch.cuda.ExternalStream(PER_THREAD)):
        del tensor
        on_a_new_thread(memory.assert_kept)
    memory.assert_freed()


@on_gpu
def test_a_capture_waits_for_a_destructor_that_has_begun():
    begun, capturing = threading.Event(), threading.Event()

    def free():
        begun.set()
        capturing.wait(0.2)
        memory.give_to_cuda()

    memory, scratch = Memory(on_free=free), torch.empty(4, device="cuda")
    memory.tensor()
    begun.wait()
    with by_torch(torch.cuda.Stream()):
        capturing.set()
        scratch.fill_(1)
        assert memory.frees == 1


@on_gpu
def test_a_graph_replays_over_wrapped_and_pinned_memory():
    memory, graph, side = Memory(value=5), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    source, target = memory.tensor(), rp.cuda.pinned_empty(N, dtype=torch.uint8).fill_(0)
    with by_torch(side, graph):
        target.copy_(source, non_blocking=True)
    with side, Gate(side):
        graph.replay()
        source.record_stream(side)
        del source
        memory.assert_kept()
        assert target.max() == 0
    memory.assert_freed()
    assert target.tolist() == [5] * N
