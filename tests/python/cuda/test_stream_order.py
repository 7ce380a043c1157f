"""An owner outlives exactly the work that was recorded. Stock torch is each test's control."""

import os
import random
import sys
import threading

import numpy as np
import pytest
import rtorchptr as rp
import torch
from driver import LEGACY, PER_THREAD, Gate, library
from foreign import (
    Dlpack,
    LateRead,
    Memory,
    N,
    assert_a_release_waits,
    cuda_array,
    give_a_release_its_chance,
    is_freed_under_a_read,
    on_a_new_thread,
    over,
    survives,
)
from gpu import each_allocator, on_gpu, on_the_simulation, on_two_gpus, use

record = torch.Tensor.record_stream


@on_gpu
def test_the_owner_waits_for_the_stream_where_it_was_wrapped_and_for_nothing_else():
    side, other, memory = torch.cuda.Stream(), torch.cuda.Stream(), Memory()
    with side:
        assert not survives(Memory().stock_tensor, side)
        assert not survives(lambda: torch.as_tensor(cuda_array(Memory().array())), side)
        assert survives(Memory().tensor, side)
        assert survives(lambda: rp.wrap(cuda_array(Memory().array())), side)
        rp.flush(timeout=20)
        tensor, earlier = memory.tensor(), Gate(side)
    del tensor
    with Gate(side), Gate(other), Gate(torch.cuda.default_stream()):
        memory.assert_kept()
        assert rp.counters().pending_releases == 1
        earlier.open()
        memory.assert_freed()


@on_gpu
@each_allocator
def test_each_way_of_recording_a_stream_keeps_the_owner(allocator):
    use(allocator)
    side = torch.cuda.Stream()
    if allocator == "cudaMallocAsync":
        with pytest.raises(RuntimeError, match="INTERNAL ASSERT"):
            Memory().stock_tensor().record_stream(side)
    else:
        assert not survives(Memory().stock_tensor, side, record)
    assert is_freed_under_a_read(Memory.tensor, side)
    for way in [
        record,
        rp.cuda.record_stream,
        lambda t, side: t[2:].record_stream(side),
        lambda t, side: rp.wrap(t, offset=4).record_stream(side),
        lambda t, side: torch.from_dlpack(t.__dlpack__()).record_stream(side),
        lambda t, side: rp.cuda.record_stream(rp.TensorPtr(t), side),
    ]:
        assert survives(Memory().tensor, side, way)


@on_gpu
def test_the_owner_waits_for_the_stream_that_drops_it_wherever_it_was_wrapped():
    def survives_a_drop_on(stream, tensors):
        read = LateRead(tensors[0], stream)
        with stream:
            tensors.clear()
        return read.is_intact()

    side, main = torch.cuda.Stream(), torch.cuda.default_stream()
    assert not survives_a_drop_on(side, [Memory().stock_tensor()])
    assert survives_a_drop_on(side, [Memory().tensor()])
    assert survives_a_drop_on(main, [wrapped_on(side)])
    if torch.__version__ >= (2, 13):
        assert survives_a_drop_on(side, [rp.wrap(Dlpack(Memory().array(read_only=True)))])


def survives_a_backward(make_tensor, is_saved):
    """A part of the graph on a side stream reads it: as its gradient, or as what it has saved."""
    side, reads = torch.cuda.Stream(), []

    def floats():
        return make_tensor().view(torch.float32)

    class Reads(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, saved):
            ctx.save_for_backward(saved)
            return torch.empty_like(x)

        @staticmethod
        def backward(ctx, grad):
            read = ctx.saved_tensors[0] if is_saved else grad
            reads.append(LateRead(read.view(torch.uint8), side))
            return None, None

    class Gives(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: torch.empty_like(x))
        backward = staticmethod(lambda ctx, grad: grad if is_saved else floats())

    x, saved = torch.empty(N // 4, device="cuda", requires_grad=True), [floats()]
    with side:
        y = Reads.apply(x, saved.pop())
    Gives.apply(y).backward(torch.empty_like(x))
    return reads[0].is_intact()


@on_gpu
@each_allocator
def test_the_owner_outlives_autograds_use_on_another_stream(allocator):
    use(allocator)
    for is_saved in False, True:
        assert survives_a_backward(lambda: Memory().tensor(), is_saved)
    if allocator == "native":
        assert not survives_a_backward(lambda: Memory().stock_tensor(), False)
        assert not survives_a_backward(lambda: Memory().stock_tensor(), True)


@on_gpu
def test_the_handle_1_is_the_legacy_stream():
    legacy, side = torch.cuda.ExternalStream(LEGACY), torch.cuda.Stream()
    for way in record, rp.cuda.record_stream:
        memory = Memory()
        way(tensor := wrapped_on(side, memory), legacy)
        with Gate(torch.cuda.default_stream()), side:
            del tensor
            memory.assert_kept()
        memory.assert_freed()


@on_the_simulation
def test_a_forked_child_makes_no_call_of_cudas():
    def calls_so_far(_=None):
        return library().simulated_calls_in_child()

    def collate(samples):
        rp.wrap(bytearray(4)), rp.DataPtr(bytes(4), on_free=int), rp.memory.snapshot()
        with pytest.raises(RuntimeError, match="forked"):
            rp.cuda.pinned_empty(1)
        return torch.utils.data.default_collate(samples), np.zeros(1 << 16), calls_so_far()

    _kept = Memory().tensor(), rp.cuda.pinned_empty(1)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": collate}
    assert [calls for *_, calls in rp.shm.DataLoader(torch.ones(3, 2), **options)] == [0] * 3
    if not (child := os.fork()):
        library().cuInit(0)
        os._exit(calls_so_far())
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


def is_reused_under_a_read(make_tensor, record):
    tensor, side = make_tensor().fill_(1), torch.cuda.Stream()
    torch.cuda.synchronize()
    read = LateRead(tensor, side)
    record(tensor, side)
    del tensor
    give_a_release_its_chance()
    torch.zeros(N, dtype=torch.uint8, device="cuda")
    torch.cuda.current_stream().synchronize()
    return not read.is_intact()


def allocate(on_free=None):
    data = rp.Allocator.of("cuda").allocate(N)
    if on_free:
        data.on_free(on_free)
    return over(data)


@on_gpu
@pytest.mark.parametrize("allocator", ["native", "cudaMallocAsync"])
def test_torchs_own_memory_is_still_recorded_with_or_without_a_callback(allocator):
    def stock():
        return torch.empty(N, dtype=torch.uint8, device="cuda")

    use(allocator)
    Memory().tensor()
    frees = []
    for make in (
        stock,
        lambda: rp.wrap(stock()),
        allocate,
        lambda: allocate(lambda: frees.append(1)),
    ):
        assert not is_reused_under_a_read(make, record)
        assert not is_reused_under_a_read(make, rp.cuda.record_stream)
    rp.flush(timeout=20)
    assert len(frees) == 2
    # Under the other allocator the same mistake ends the process's use of CUDA.
    if allocator == "native":
        torch.cuda.empty_cache()
        assert is_reused_under_a_read(stock, lambda *_: None)


@on_gpu
def test_a_callback_comes_after_the_streams_and_after_the_owner():
    def by_address(memory):
        device = "cpu" if memory.pinned else "cuda:0"
        data = rp.unsafe.data_ptr(memory.address, N, device=device)
        data.on_free(memory.free)
        return over(data)

    def by_owner(memory):
        data = rp.DataPtr(memory.producer(), on_free=lambda: seen.append(memory.frees))
        data.on_free(lambda: seen.append("second"))
        return over(data)

    side = torch.cuda.Stream()
    for pinned in False, True:
        memory, seen = Memory(pinned=pinned), []
        way = (lambda *_: None) if pinned else record
        assert not survives(Memory(pinned=pinned).stock_tensor, side, way)
        assert survives(lambda: by_address(Memory(pinned=pinned)), side, way)  # noqa: B023
        assert survives(lambda: by_owner(memory), side, way)  # noqa: B023
        rp.flush(timeout=20)
        assert seen == [1, "second"]

    called = []
    tensor = allocate(on_free=lambda: called.append(side.query()))
    with Gate(side):
        tensor.record_stream(side)
        del tensor
        assert_a_release_waits()
    rp.flush(timeout=20)
    assert called == [True]


@on_gpu
def test_memory_that_torch_took_in_is_protected_only_once_it_is_wrapped():
    side = torch.cuda.Stream()
    with pytest.raises(ValueError, match="another library's"):
        rp.cuda.record_stream(Memory().stock_tensor(), side)
    assert survives(lambda: rp.wrap(Memory().stock_tensor()), side, rp.cuda.record_stream)


@on_gpu
def test_a_threads_own_stream_is_waited_for_wherever_the_tensor_is_dropped():
    def begin(make, recorded=False):
        with torch.cuda.stream(None if recorded else own):
            tensors = [make()]
        if recorded:
            tensors[0].record_stream(own)
        return tensors, LateRead(tensors[0], own)

    def survives_elsewhere(*arguments):
        tensors, read = on_a_new_thread(lambda: begin(*arguments))
        on_a_new_thread(tensors.clear)
        return read.is_intact()

    own = torch.cuda.ExternalStream(PER_THREAD)
    assert not survives_elsewhere(Memory().stock_tensor)
    assert survives_elsewhere(Memory().tensor)
    assert survives_elsewhere(Memory(pinned=True).tensor)
    assert survives_elsewhere(lambda: wrapped_on(torch.cuda.Stream()), True)

    # Where it was wrapped, no other thread's stream is waited for.
    memory = Memory()
    with on_a_new_thread(lambda: Gate(own)), own:
        memory.tensor()
        memory.assert_freed()


def wrapped_on(stream, memory=None):
    with stream:
        return (memory or Memory()).tensor()


@on_two_gpus
def test_owners_go_as_their_own_streams_finish_on_several_devices():
    rng, streams = random.Random(5), [torch.cuda.Stream(index) for index in (0, 1) * 3]
    for _ in range(4):
        waiting, tensors, freed = {}, [], threading.Semaphore(0)
        for _ in range(12):
            first, *others = used = rng.sample(streams, rng.randint(1, 3))
            memory = Memory(first.device_index, on_free=freed.release)
            tensors.append(wrapped_on(first, memory))
            for other in others:
                tensors[-1].record_stream(other)
            waiting[memory] = set(used)
        gates = {stream: Gate(stream) for stream in streams}
        tensors.clear()
        for finished in rng.sample(streams, len(streams)):
            gates[finished].open()
            waiting = {memory: left - {finished} for memory, left in waiting.items()}
            assert all(freed.acquire(timeout=20) for left in waiting.values() if not left)
            waiting = {memory: left for memory, left in waiting.items() if left}
            give_a_release_its_chance()
            assert not freed.acquire(timeout=0) and not any(it.frees for it in waiting)
    rp.flush(timeout=20)
    assert rp.counters().owners_made == rp.counters().owners_released == 48


@on_the_simulation
def test_after_a_device_error_owners_are_leaked_and_flush_returns():
    pending, later = Memory(on_free=int), Memory(on_free=int)
    tensor, _ = later.tensor(), Gate(torch.cuda.current_stream())
    pending.tensor()
    library().simulate_crash()
    del tensor
    rp.flush(timeout=20)
    assert (pending.frees, later.frees) == (0, 0)
    assert (rp.counters().pending_releases, rp.cuda.pending_bytes()) == (0, 0)
    with pytest.raises(RuntimeError, match="could not pin 16 bytes: .*CUDA error 700"):
        rp.cuda.pinned_empty(4)


@on_the_simulation
def test_at_exit_pending_owners_are_leaked():
    dropped = Memory(on_free=lambda: os._exit(3))
    with rp.cuda.trace():
        sys.kept = Memory(on_free=lambda: os._exit(4)).tensor(), rp.cuda.pinned_empty(1)
        Gate(torch.cuda.current_stream())
        dropped.tensor()
    dropped.assert_kept()


@on_gpu
def test_a_forked_child_gets_an_error_and_frees_nothing():
    memory = Memory(on_free=int)
    tensors, producer = [memory.tensor(), rp.cuda.pinned_empty(4)], Memory(on_free=int).producer()
    if not (child := os.fork()):
        tensors.clear()
        rp.flush(timeout=20)
        for call in [
            lambda: rp.wrap(producer),
            lambda: rp.cuda.pinned_empty(1),
            lambda: rp.Allocator.of("cuda").allocate(1),
        ]:
            with pytest.raises(RuntimeError, match="forked"):
                call()
        assert [rp.wrap(bytearray(b"a")).item() for _ in "ab"] == [97, 97]
        os._exit(memory.frees)
    assert os.waitpid(child, 0)[1] == 0
    tensors.clear()
    memory.assert_freed()


@on_gpu
def test_a_bad_stream_or_device_is_an_error():
    memory = Memory()
    tensor, side = memory.tensor(), torch.cuda.Stream()
    nowhere = torch.Stream(stream_id=0, device_index=50, device_type=side.device_type)
    producer = Memory().producer()
    producer.device = 50
    with pytest.raises(RuntimeError, match="cuda:50 cannot be used: torch sees only"):
        rp.wrap(producer)
    with pytest.raises(RuntimeError, match="sees only"):
        rp.cuda.record_stream(tensor, nowhere)
    with pytest.raises(RuntimeError, match="no device cuda:50"):
        tensor.record_stream(nowhere)
    with pytest.raises(RuntimeError, match="a stream of cpu cannot use memory on cuda:0"):
        tensor.record_stream(torch.Stream(device="cpu"))
    with pytest.raises(ValueError, match="not a stream of a CUDA device"):
        rp.cuda.record_stream(tensor, torch.Stream(device="cpu"))
    with pytest.raises(TypeError, match="expected a torch.cuda.Stream, not int"):
        rp.cuda.record_stream(tensor, 3)
    with pytest.raises(ValueError, match="not pinned"):
        rp.cuda.record_stream(torch.ones(1), side)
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
        lambda: rp.Allocator.of("cuda").allocate(1),
    ]:
        with pytest.raises(RuntimeError, match="cuda(:.)? cannot be used"):
            call()
