"""Wrapping, handles and copies, on the test device."""

import harness
import numpy as np
import pytest
import rtorchptr as rp
import torch
from device import CudaArray, Dlpack, Memory, complete, launch, queued, register, stream
from harness import gpu
from support import data_address, isolated


@isolated
def test_a_dlpack_producer_is_given_the_current_stream():
    register()

    class Old(Dlpack):
        def __dlpack__(self, stream=None):
            return super().__dlpack__(stream=stream)

    class AlsoABuffer(Dlpack, bytearray):
        pass

    array = np.arange(6, dtype=np.float32).reshape(2, 3).T
    for kind in Dlpack, Old, AlsoABuffer:
        first, second = kind(array), kind(array, index=1)
        rp.wrap(first)
        with stream(3, index=1):
            tensor = rp.wrap(second)
            assert harness.current_stream("sim") == 0x103
        assert (first.streams, second.streams) == ([1], [0x103])
        assert (tensor.device, tensor.stride()) == (torch.device("sim:1"), (1, 3))
        assert data_address(tensor) == array.ctypes.data


@isolated
def test_the_array_interface_makes_the_current_stream_wait_for_the_producers():
    register()
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    for named, current, waits_for in [(4, 3, 4), (1, 3, 0), (None, 3, None), (3, 3, None)]:
        launch(stream(0), stream(4))
        with stream(current):
            tensor = rp.wrap(CudaArray(array.T, stream=named))
        assert queued(stream(current)) == (waits_for is not None)
        complete(stream(current))
        assert [queued(stream(it)) == 0 for it in (0, 4)] == [waits_for == 0, waits_for == 4]
        assert tensor.cpu().tolist() == array.T.tolist()
    assert rp.wrap(CudaArray(np.ones(2), index=1)).device == torch.device("sim:1")
    assert rp.wrap(CudaArray(np.ones(0), data=(0, False))).shape == (0,)

    memory = Memory()
    launch(stream(0))
    rp.wrap(CudaArray(memory.array()), dtype=torch.uint8, offset=4)
    memory.assert_kept()
    complete(stream(0))
    memory.assert_freed()


@isolated
def test_a_faulty_array_interface_is_refused_by_cause():
    register()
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
            rp.wrap(CudaArray(np.ones(4, np.float32), **fault))


@isolated
def test_read_only_device_memory_is_copied_on_the_current_stream():
    register()
    array = np.arange(4, dtype=np.float32)
    array.flags.writeable = False

    class Immutable(Dlpack, CudaArray):
        """As JAX's arrays are, whose capsules have no version and so no flag."""

        def __init__(self):
            Dlpack.__init__(self, array.copy())
            CudaArray.__init__(self, self.array, data=(self.array.ctypes.data, True))

        def __dlpack__(self, stream):
            return super().__dlpack__()

    for source in Dlpack(array), CudaArray(array), Immutable():
        with pytest.raises(BufferError, match="read-only"):
            rp.wrap(source, writable=True)
        if torch.__version__ < (2, 13):
            with pytest.raises(NotImplementedError, match="needs torch 2.13"):
                rp.wrap(source)
            continue
        tensor, before = rp.wrap(source), rp.counters().bytes_copied
        assert harness.to_list(tensor) == [0, 1, 2, 3]
        assert rp.StoragePtr(harness.through_dlpack(tensor, None)).data_ptr.read_only
        assert rp.counters().bytes_copied == before
        gpu.take_log()
        with stream(3):
            tensor[:2].fill_(7)
        assert gpu.take_log() == [("copy", 3)]
        assert (harness.to_list(tensor), source.array.tolist()) == ([7, 7, 2, 3], [0, 1, 2, 3])
        assert rp.counters().bytes_copied == before + 16
        # Both the source and its copy wait for the stream where the source was wrapped.
        rp.flush(timeout=20)
        launch(stream(0))
        del tensor
        assert gpu.wait_for_queries(5) and rp.counters().pending_releases == 2
        complete(stream(0))


@isolated
def test_handles_work_and_host_views_are_refused():
    register()
    memory = Memory()
    storage = rp.StoragePtr.from_data_ptr(rp.DataPtr(Dlpack(memory.array(), index=1)))
    handle = rp.TensorPtr.from_storage(storage, torch.float32, 4)
    weak = handle.weak()
    assert handle.device == storage.device == torch.device("sim:1")
    assert handle.data_address == memory.address and weak.lock() == handle
    for view in rp.to_numpy, rp.to_memoryview, harness.sum_in_place:
        with pytest.raises(TypeError, match="is on sim:1 and has no bytes in host memory"):
            view(handle.tensor())
    launch(stream(0, index=1))
    handle.close()
    storage.close()
    assert weak.expired
    memory.assert_kept()
    complete(stream(0, index=1))
    memory.assert_freed()


@isolated
def test_the_safe_copies_come_after_the_work_on_the_current_stream():
    register()
    pinned, memory = rp.cuda.pinned_empty(4).fill_(5), Memory()
    tensor = memory.tensor()
    with stream(3):
        tensor.copy_(pinned, non_blocking=True)
        assert memory.bytes[0] == 0
        assert harness.to_list(tensor[1::2]) == [5, 5]
        tensor.copy_(pinned, non_blocking=True)
        version = tensor._version
        harness.overwrite(tensor[::2], [1, 2])
    assert memory.bytes.tolist() == [1, 5, 2, 5] and tensor._version > version
    with pytest.raises(ValueError, match="has 4 elements and the slice has 1"):
        harness.overwrite(tensor, [1])

    storage, other = (rp.StoragePtr(torch.zeros(4, dtype=torch.uint8).to("sim")) for _ in "ab")
    storage.copy_from(b"abc", offset=1)
    launch(stream(0))
    storage.fill(ord("z"), nbytes=1)
    assert queued(stream(0)) == 0
    other.copy_from(storage)
    other.copy_from(rp.wrap(torch.empty(0, dtype=torch.uint8)))
    assert (storage.compare(b"zabc"), storage.compare(other)) == (0, 0)
    bytes_ = rp.TensorPtr.from_storage(other, torch.uint8, 4).tensor()
    other.copy_from(bytes_[:3], offset=1)
    assert bytes(harness.to_bytes(bytes_)) == b"zzab"


@isolated
def test_a_non_blocking_copy_keeps_pinned_memory():
    register()
    target = Memory().tensor()

    def foreign():
        memory = Memory()
        gpu.declare(memory.address, 16, None)
        return rp.wrap(memory.array())

    makers = [
        lambda: rp.cuda.pinned_empty(4).copy_(torch.arange(4)),
        lambda: harness.pinned_buffer([0, 1, 2, 3])[0],
        lambda: torch.from_numpy(rp.to_numpy(harness.pinned_buffer([9, 0, 1, 2, 3])[0])[1:]),
        foreign,
    ]
    for make in makers:
        source = make()
        assert source.is_pinned()
        with stream(3):
            target.fill_(0).copy_(source, non_blocking=True)
        del source
        assert gpu.wait_for_queries(3) and len(gpu.pinned_sizes()) == 1
        complete(stream(3))
        rp.flush(timeout=20)
        assert harness.to_list(target) == [0, 1, 2, 3]
        assert gpu.pinned_sizes() == ([16] if make is foreign else [])
    unpins = [what for what, _ in gpu.take_log() if what.startswith("unpin")]
    assert unpins == ["unpin on rtorchptr-cuda"] * 3


@isolated
def test_pinning_takes_the_size_asked_for_and_fails_cleanly():
    register()
    tensor = rp.cuda.pinned_empty((1025, 3), dtype=torch.int16)
    assert (tensor.shape, tensor.dtype, gpu.pinned_sizes()) == ((1025, 3), torch.int16, [6150])
    assert rp.cuda.pinned_empty((0, 3)).dtype == torch.get_default_dtype()
    rp.cuda.record_stream(tensor, stream(3))
    launch(stream(3))
    tensor.resize_(10**5)
    assert gpu.wait_for_queries(3) and gpu.pinned_sizes() == [6150]
    complete(stream(3))
    rp.flush(timeout=20)
    assert gpu.pinned_sizes() == []

    with pytest.raises(torch.OutOfMemoryError):
        rp.cuda.pinned_empty(2**60)
    gpu.set_failed(True)
    with pytest.raises(RuntimeError, match="could not pin 16 bytes: the test device refuses"):
        rp.cuda.pinned_empty(4)
    assert harness.pinned_buffer([1.5])[1].startswith("[1.5]: could not pin 4 bytes")
    assert rp.counters().owners_made == rp.counters().owners_released
