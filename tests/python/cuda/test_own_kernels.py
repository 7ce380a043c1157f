"""What a kernel or an operator of a user's own needs, through both crates."""

import pytest
import rtorchptr as rp
import torch
from driver import Gate, has_context
from foreign import Memory, N, on_a_new_thread, survives
from gpu import on_gpu, on_two_gpus


def wrapped(ext, memory, stream):
    return ext.from_device_ptr(memory.address, N, stream, memory.array())


@on_gpu
def test_a_kernel_is_given_the_address_the_geometry_and_the_stream(ext):
    memory, stream = Memory(), torch.cuda.current_stream()
    tensor = wrapped(ext, memory, stream)
    odd = rp.TensorPtr.from_storage(tensor, torch.float32, 2, strides=2, storage_offset=1).tensor()
    assert ext.device_ptr(odd, False) == (memory.address + 4, torch.float32, (2,), (2,), 0)
    assert odd._version == 0 and ext.device_ptr(odd, True)[0] == memory.address + 4
    assert odd._version == 1
    with torch.cuda.Stream() as side:
        assert ext.current_stream("cuda") == side.cuda_stream

    with pytest.raises(RuntimeError, match="requires grad"):
        ext.device_ptr(odd.requires_grad_(), True)
    with pytest.raises(ValueError, match="not on cpu"):
        ext.device_ptr(torch.ones(1), False)
    with pytest.raises(TypeError, match="no bytes in host memory"):
        ext.read(odd.detach())

    # The safe copies come after the work on the current stream.
    floats, fives = tensor[:16].view(torch.float32), rp.cuda.pinned_empty(4).fill_(5)
    with side:
        floats.copy_(fives, non_blocking=True)
        assert ext.to_list(floats) == [5] * 4
        floats.copy_(fives, non_blocking=True)
        version = floats._version
        ext.overwrite(floats[:2], [1, 2])
    assert floats.tolist() == [1, 2, 5, 5] and floats._version > version
    with pytest.raises(ValueError, match="has 4 elements and the slice has 1"):
        ext.overwrite(floats, [1])


@on_two_gpus
def test_foreign_memory_outlives_the_work_on_each_stream_from_any_thread(ext):
    torch.cuda.set_device(1)
    first, second, third = (torch.cuda.Stream() for _ in range(3))
    assert not survives(Memory(1).stock_tensor, first)
    assert survives(lambda: wrapped(ext, Memory(1), first), first)
    assert survives(lambda: wrapped(ext, Memory(1), first), second, ext.record_stream)

    memory = Memory(1)
    with Gate(second):
        on_a_new_thread(lambda: ext.wait(third, second))
        # A Rust thread drops it, and has done so when this returns.
        ext.drop_while_holding_the_gil([wrapped(ext, memory, third)])
        memory.assert_kept()
    on_a_new_thread(lambda: ext.wait(third, None))
    memory.assert_freed()
    assert not has_context(0)


@on_gpu
def test_an_operator_runs_on_the_current_stream_and_in_a_graph(ext):
    ops, memory, side = ext.operators(), Memory(), torch.cuda.Stream()
    tensor = memory.tensor()
    assert (ops.place(torch.ones(1)), ops.place(tensor)) == ("the host", "the device")
    with pytest.raises(NotImplementedError, match="tested::scale_ has no kernel for cuda"):
        ops.scale_(tensor, 2)

    with side:
        ops.duplicate(tensor)
    with Gate(side):
        with side:
            ops.set_bytes_(tensor, 2)
            copy = ops.duplicate(tensor)
        assert tensor.tolist() == [1] * N
    side.synchronize()
    assert tensor.tolist() == copy.tolist() == [2] * N and tensor._version > 0

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        copy = ops.duplicate(tensor)
        ops.set_bytes_(tensor, 9)
    assert tensor.tolist() == [2] * N
    tensor.fill_(3)
    graph.replay()
    assert (copy.tolist(), tensor.tolist()) == ([3] * N, [9] * N)


@on_gpu
def test_a_kernel_that_calls_the_driver_runs_on_a_new_thread_and_in_backward(ext):
    ops, tensor = ext.operators(), torch.empty(4, dtype=torch.uint8, device="cuda")
    on_a_new_thread(lambda: ops.set_bytes_(tensor, 3))
    other = torch.empty_like(tensor)
    on_a_new_thread(lambda: ext.copy_on_device(other, tensor, int))
    assert other.tolist() == [3] * 4

    x = torch.empty(1, device="cuda", requires_grad=True)
    x.register_hook(lambda _: ops.set_bytes_(tensor, 4))
    x.backward(torch.empty_like(x))
    assert tensor.tolist() == [4] * 4


@on_gpu
def test_device_arguments_check_what_a_guard_does(ext):
    copy = ext.operators().copy_bytes_
    to, ones = torch.zeros(8, dtype=torch.uint8, device="cuda"), Memory().tensor()[:8]
    copy(to[:4], ones[:4]), copy(to[4:], to[:4])
    assert to.tolist() == [1] * 8 and to._version > 0
    for error, match, call in [
        (TypeError, "argument `source`.*float32", lambda: copy(to, torch.ones(8, device="cuda"))),
        (ValueError, "argument `to`.*dimension", lambda: copy(to.view(2, 4), ones)),
        (ValueError, "argument `source`.*not on cpu", lambda: copy(to, ones.cpu())),
        (ValueError, "overlap", lambda: copy(to[:1].expand(8), ones)),
        (NotImplementedError, "no kernel for cpu", lambda: copy(to.cpu(), ones.cpu())),
        (BufferError, "borrowed", lambda: ext.copy_on_device(to, to, int)),
        (
            RuntimeError,
            "requires grad",
            lambda: ext.copy_on_device(to, torch.ones(2, device="cuda", requires_grad=True), int),
        ),
    ]:
        with pytest.raises(error, match=match):
            call()

    def free_and_use_again():
        source.untyped_storage().resize_(0)
        torch.zeros(8, dtype=torch.uint8, device="cuda")

    source = torch.full_like(to, 7)
    ext.copy_on_device(to, source, free_and_use_again)
    assert to.tolist() == [7] * 8
