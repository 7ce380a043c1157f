"""Wrapping, handles and copies."""

import numpy as np
import pytest
import rtorchptr as rp
import torch
from driver import LEGACY, Gate, call
from foreign import Dlpack, Memory, N, cuda_array, on_a_new_thread, over
from gpu import each_allocator, on_gpu, on_two_gpus, use
from support import data_address


@on_two_gpus
def test_a_dlpack_producer_is_given_the_current_stream():
    class Old(Dlpack):
        def __dlpack__(self, stream=None):
            return super().__dlpack__(stream=stream)

    class AlsoABuffer(Dlpack, bytearray):
        pass

    for kind in Dlpack, Old, AlsoABuffer:
        array = Memory(1).array()[:24].view(np.float32).reshape(2, 3).T
        first, second = kind(Memory().array()), kind(array, 1)
        rp.wrap(first)
        with torch.cuda.Stream(1) as side:
            tensor = rp.wrap(second)
        assert (first.streams, second.streams) == ([LEGACY], [side.cuda_stream])
        assert (tensor.device, tensor.stride()) == (torch.device("cuda:1"), (1, 3))
        assert data_address(tensor) == array.ctypes.data
    assert rp.wrap(cuda_array(Memory(1).array())).device == torch.device("cuda:1")


@on_gpu
def test_the_array_interface_makes_the_current_stream_wait_for_the_producers():
    def sees_the_late_write(wrap, producer):
        memory, seen = Memory(value=0), torch.empty(N, dtype=torch.uint8, pin_memory=True)
        with torch.cuda.Stream() as consumer, Gate(producer):
            call(0, "cuMemsetD8Async", memory.address, 1, N, producer.cuda_stream)
            tensor = wrap(cuda_array(memory.array(), stream=producer.cuda_stream or LEGACY))
            seen.copy_(tensor, non_blocking=True)
            if wrap is torch.as_tensor:
                consumer.synchronize()
        torch.cuda.synchronize()
        return seen.tolist() == [1] * N

    for producer in torch.cuda.Stream(), torch.cuda.default_stream():
        assert sees_the_late_write(rp.wrap, producer)
        assert not sees_the_late_write(torch.as_tensor, producer)
    assert rp.wrap(cuda_array(np.ones(0), data=(0, False))).shape == (0,)


@on_gpu
def test_a_producer_whose_dlpack_fails_is_asked_for_its_array_interface():
    class Declining(Dlpack):
        def __dlpack__(self, **_):
            raise BufferError("not this dtype")

    memory = Memory()
    source = Declining(memory.array())
    with pytest.raises(BufferError, match="not this dtype"):
        rp.wrap(source)
    source.__cuda_array_interface__ = source.array.__array_interface__
    assert data_address(rp.wrap(source)) == memory.address


@on_gpu
def test_a_faulty_array_interface_is_refused_by_cause():
    for fault, error, cause in [
        ({"stream": 0}, ValueError, "stream 0"),
        ({"mask": object()}, ValueError, "has a mask"),
        ({"typestr": None}, ValueError, 'has no "typestr"'),
        ({"typestr": ">f4"}, ValueError, "byte order"),
        ({"typestr": "|O"}, TypeError, "Python objects"),
        ({"strides": (4, 4)}, ValueError, "1 dimensions but there are 2 strides"),
        ({"shape": (-1,)}, ValueError, "must not be negative"),
        ({"shape": (2**40,)}, BufferError, "not in memory that CUDA knows"),
        ({"data": (64, False)}, BufferError, "not in memory that CUDA knows"),
    ]:
        with pytest.raises(error, match=cause):
            rp.wrap(cuda_array(Memory().array(), **fault))
    memory = Memory()
    assert rp.wrap(cuda_array(memory.array(), data=(memory.address, 0)), writable=True).is_cuda


class Unversioned(Dlpack):
    """Its capsules have no flag to say that it is read-only."""

    def __dlpack__(self, stream):
        return super().__dlpack__()


class Immutable(Unversioned):
    """As JAX's arrays are. For bfloat16 and float8, their array interface raises."""

    def __init__(self, array, error=None):
        super().__init__(array)
        self.error = error

    @property
    def __cuda_array_interface__(self):
        if self.error:
            raise self.error("not supported for BF16 buffers")
        return {"data": (self.array.ctypes.data, True)}


@on_gpu
@each_allocator
def test_read_only_device_memory_is_copied_on_the_current_stream(allocator):
    use(allocator)
    side = torch.cuda.Stream()
    assert rp.wrap(Unversioned(Memory().array()), writable=True).fill_(0).is_cuda
    for offer in [
        lambda memory: Dlpack(memory.array(read_only=True)),
        lambda memory: cuda_array(memory.array(read_only=True)),
        lambda memory: cuda_array(memory.array(), data=(memory.address, 1)),
        lambda memory: Immutable(memory.array()),
        lambda memory: Immutable(memory.array(), AttributeError),
        lambda memory: Immutable(memory.array(), RuntimeError),
    ]:
        source = offer(memory := Memory(value=0))
        with pytest.raises(BufferError, match="read-only"):
            rp.wrap(source, writable=True)
        if torch.__version__ < (2, 13):
            with pytest.raises(NotImplementedError, match="needs torch 2.13"):
                rp.wrap(source)
            continue
        tensor, before = rp.wrap(source), rp.counters().bytes_copied
        assert rp.StoragePtr(tensor).compare(bytes(N)) == 0 and rp.counters().bytes_copied == before
        with side, Gate(torch.cuda.default_stream()):
            # The copy comes after this, and waits for no other stream.
            call(0, "cuMemsetD8Async", memory.address + 2, 3, 1, side.cuda_stream)
            tensor[:2].fill_(7)
            assert tensor[:4].tolist() == [7, 7, 3, 0]
        assert rp.StoragePtr(rp.wrap(source)).compare(b"\0\0\3".ljust(N, b"\0")) == 0
        assert rp.counters().bytes_copied == before + N
        # Both the source and its copy wait for the stream where the source was wrapped.
        rp.flush(timeout=20)
        with Gate(torch.cuda.default_stream()):
            del tensor, source
            memory.assert_kept()
            assert rp.counters().pending_releases == 2
        memory.assert_freed()


@on_gpu
@each_allocator
def test_torchs_allocator_starts_cuda_by_itself(allocator):
    early = rp.Allocator.of("cuda")
    live = use(allocator)
    assert not torch.cuda.is_initialized()
    assert on_a_new_thread(lambda: early.allocate(16).device) == torch.device("cuda:0")
    for each in early, rp.Allocator.of("cuda"):
        with rp.StoragePtr.allocate(4, each) as storage:
            tensor = rp.TensorPtr.from_storage(storage, torch.uint8, 4).tensor()
            assert tensor.fill_(3).resize_(N)[:4].tolist() == [3] * 4
            assert live == ({tensor.data_ptr()} if allocator == "pluggable" else set())
        del tensor


@on_gpu
def test_handles_and_copies_work_and_host_views_are_refused():
    memory = Memory()
    storage = rp.StoragePtr.from_data_ptr(rp.DataPtr(memory.producer()))
    handle = rp.TensorPtr.from_storage(storage, torch.float32, 4)
    weak = handle.weak()
    assert handle.device == storage.device == torch.device("cuda:0")
    assert handle.data_address == memory.address and weak.lock() == handle
    for view in rp.to_numpy, rp.to_memoryview:
        with pytest.raises(TypeError, match="is on cuda:0 and has no bytes in host memory"):
            view(handle.tensor())
    with Gate(torch.cuda.current_stream()):
        handle.close()
        storage.close()
        assert weak.expired
        memory.assert_kept()
    memory.assert_freed()

    storage, other = (rp.StoragePtr(torch.zeros(4, dtype=torch.uint8).cuda()) for _ in "ab")
    storage.copy_from(b"abc", offset=1)
    storage.fill(ord("z"), nbytes=1)
    other.copy_from(storage)
    other.copy_from(rp.wrap(torch.empty(0, dtype=torch.uint8)))
    assert (storage.compare(b"zabc"), storage.compare(other)) == (0, 0)
    tensor = rp.TensorPtr.from_storage(other, torch.uint8, 4).tensor()
    other.copy_from(tensor[:3], offset=1)
    assert bytes(tensor.tolist()) == b"zzab"


def ones():
    return torch.ones(N, dtype=torch.uint8, device="cuda")


def shard(tensor):
    """What sharded training does to a parameter between two uses."""
    tensor.untyped_storage().resize_(0)
    tensor.untyped_storage().resize_(N)
    tensor.fill_(0)


@on_gpu
@each_allocator
def test_a_data_ptr_keeps_the_bytes_of_a_tensor_that_is_resized(allocator):
    live = use(allocator)
    if allocator == "native":
        tensor = ones()
        stock = torch.from_dlpack(tensor.__dlpack__())
        shard(tensor)
        assert stock.tolist() == [0] * N
        del tensor, stock
    for change in [
        shard,
        lambda tensor: tensor.resize_(4 * N).fill_(0),
        lambda tensor: tensor.set_(),
        lambda tensor: torch.ops.inductor.resize_storage_bytes_(tensor, 0),
        lambda tensor: torch.zeros(2 * N, dtype=torch.uint8, device="cuda", out=tensor.resize_(0)),
    ]:
        tensor = ones()
        first, second = rp.DataPtr(tensor), rp.DataPtr(tensor[1:])
        change(tensor)
        first.close()
        rp.flush(timeout=20)
        reuse = [ones().fill_(0) for _ in range(3)]
        assert over(second).tolist() == [1] * (N - 1)
        del tensor, reuse
        rp.flush(timeout=20)
        assert not live and (allocator != "native" or torch.cuda.memory_allocated() == 0)


@on_gpu
def test_torch_still_knows_memory_that_is_kept_and_has_it_back_afterwards():
    class OnSide(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.view_as(x))
        backward = staticmethod(lambda _, gradient: None)

    def is_reused_under_the_side_stream(use):
        torch.cuda.empty_cache()
        gradient = torch.empty(N, device="cuda")
        with rp.DataPtr(gradient) as kept:
            address = kept.address
            use(gradient)
        rp.flush(timeout=20)
        with Gate(side):
            del gradient
            return torch.empty(N, device="cuda").data_ptr() == address

    with torch.cuda.Stream() as side:
        output = OnSide.apply(torch.empty(N, device="cuda", requires_grad=True))
    assert is_reused_under_the_side_stream(lambda _: None)
    # Autograd records the stream of the backward without the dispatcher.
    assert not is_reused_under_the_side_stream(output.backward)

    tensor = ones()
    rp.DataPtr(tensor).close()
    rp.flush(timeout=20)
    assert torch._lazy_clone(tensor).tolist() == [1] * N


@on_gpu
def test_memory_that_torchs_graph_trees_free_by_force_is_not_freed_again():
    def swap_and_free(storage):
        other = ones().untyped_storage()
        storage._swap_data_ptr_(other)
        torch._C._free_And_Remove_DeleterFn(other._cdata)

    def free_and_withdraw(storage):
        torch._C._free_And_Remove_DeleterFn(storage._cdata)
        torch._C._set_storage_data_ptr_access_error_msg(storage._cdata, "overwritten")

    for force in [free_and_withdraw] + [swap_and_free] * (torch.__version__ >= (2, 13)):
        tensor = ones()
        with rp.DataPtr(tensor):
            force(tensor.untyped_storage())
            first = ones()
        rp.flush(timeout=20)
        assert ones().data_ptr() != first.data_ptr()
