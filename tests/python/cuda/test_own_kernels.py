"""What a kernel of a user's own needs, through both crates, on the harness's test device."""

import pytest
import rtorchptr as rp
import torch
from device import Memory, complete, launch, queued, register, stream
from support import isolated


@isolated
def test_a_kernel_is_given_the_address_the_geometry_and_the_stream(ext):
    register()
    memory = Memory()
    tensor = ext.from_device_ptr(memory.address, 4, stream(), memory.array())
    odd = rp.TensorPtr.from_storage(
        tensor, torch.float32, (2,), strides=(2,), storage_offset=1
    ).tensor()
    assert ext.device_ptr(odd, False) == (memory.address + 4, torch.float32, (2,), (2,), 0)
    assert odd._version == 0 and ext.device_ptr(odd, True)[0] == memory.address + 4
    assert odd._version == 1 and ext.to_list(odd) == [1, 3]
    with stream(3, index=1):
        assert ext.current_stream("sim") == 0x103

    with pytest.raises(RuntimeError, match="requires grad"):
        ext.device_ptr(odd.requires_grad_(), True)
    with pytest.raises(ValueError, match="not on cpu"):
        ext.device_ptr(torch.ones(1), False)
    with pytest.raises(TypeError, match="no bytes in host memory"):
        ext.read(tensor)
    with pytest.raises(ValueError, match="not aligned"):
        ext.from_device_ptr(memory.address + 1, 1, stream(), object())


@isolated
def test_foreign_memory_outlives_the_work_on_each_recorded_stream(ext):
    register()
    memory = Memory()
    tensor = ext.from_device_ptr(memory.address, 4, stream(3), memory.array())
    ext.record_stream(tensor, stream(4))
    launch(stream(3), stream(4))
    ext.wait(stream(5), stream(4))
    assert queued(stream(5)) == 1
    del tensor
    complete(stream(3))
    memory.assert_kept()
    complete(stream(4))
    rp.flush()
    assert memory.frees == 1


@isolated
def test_an_operator_has_a_kernel_for_each_device(ext):
    register()
    ops, tensor = ext.operators(), Memory().tensor()
    assert ops.place(torch.ones(1)) == "the host" and ops.place(tensor) == "the device"
    with pytest.raises(NotImplementedError, match="tested::scale_ has no kernel for sim"):
        ops.scale_(tensor, 2)
