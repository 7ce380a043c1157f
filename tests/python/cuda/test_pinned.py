"""Pinned host memory, and the contexts that our calls make."""

import os
import re
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from driver import Gate, has_context
from foreign import Memory, N, assert_a_release_waits, cuda_array, on_a_new_thread, survives
from gpu import on_gpu, on_two_gpus


def ones():
    return rp.cuda.pinned_empty(N, dtype=torch.uint8).fill_(1)


def pages_at(address):
    """Whether the mapping there is shared, and how many bytes of it are this process's alone."""
    for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path("/proc/self/smaps").read_text()):
        start, end, mode = re.match(r"(\w+)-(\w+) (\S+)", mapping).groups()
        if int(start, 16) <= address < int(end, 16):
            return mode[3] == "s", 1024 * int(re.search(r"Private_Dirty: +(\d+)", mapping)[1])


def copied_by_a_fork(tensor):
    """The MiB of its mapping that a child is given for its own. The child must see the values."""
    middle, value = tensor.data_ptr() + tensor.nbytes // 2, tensor[tensor.numel() // 2].item()
    if not (child := os.fork()):
        copied = pages_at(middle)[1] >> 20
        os._exit(min(copied, 200) if tensor[tensor.numel() // 2].item() == value else 255)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@on_gpu
def test_a_non_blocking_copy_keeps_pinned_memory():
    side = torch.cuda.Stream()
    assert not survives(Memory(pinned=True).stock_tensor, side)
    for make in Memory(pinned=True).tensor, ones, lambda: torch.from_numpy(rp.to_numpy(ones())[1:]):
        assert survives(make, side)

    # Unpinning waits for the copy too, so wrong bytes could not show this for our own memory.
    source = ones()
    with rp.cuda.trace() as trace, side, Gate(side):
        source.to("cuda", non_blocking=True)
        del source
    # One is for the copy, and one for the release.
    assert [(it.kind, it.stream) for it in trace.events].count(
        ("event_record", side.cuda_stream)
    ) == 2


@on_gpu
def test_pinning_takes_the_size_asked_for_and_fails_cleanly():
    tensor, side = rp.cuda.pinned_empty((1025, 3), dtype=torch.int16), torch.cuda.Stream()
    assert (tensor.shape, tensor.dtype, tensor.is_pinned()) == ((1025, 3), torch.int16, True)
    assert rp.cuda.pinned_empty((0, 3)).dtype == torch.get_default_dtype()

    def is_pinned(offset):
        data = rp.unsafe.data_ptr(address + offset, 1)
        return rp.StoragePtr.from_data_ptr(data).untyped_storage().is_pinned()

    address = tensor.data_ptr()
    assert is_pinned(6149) and not is_pinned(1 << 16)
    rp.cuda.record_stream(tensor, side)
    with Gate(side):
        tensor.resize_(10**5)
        assert_a_release_waits()
        assert is_pinned(0)
    rp.flush(timeout=20)
    assert not is_pinned(0)

    with pytest.raises(torch.OutOfMemoryError):
        rp.cuda.pinned_empty(2**60)
    assert rp.counters().owners_made == rp.counters().owners_released


@on_gpu
def test_a_fork_does_not_copy_pinned_memory():
    nbytes = 4 << 20
    ours = rp.cuda.pinned_empty(nbytes, dtype=torch.uint8).fill_(7)
    assert pages_at(ours.data_ptr())[0] and copied_by_a_fork(ours) == 0

    stock = torch.full((nbytes,), 7, dtype=torch.uint8)
    assert torch.cuda.cudart().cudaHostRegister(stock.data_ptr(), nbytes, 0) == 0
    # The simulation can pin in the kernel only where io_uring is allowed.
    if not re.search(r"VmPin:\s+0 ", Path("/proc/self/status").read_text()):
        assert copied_by_a_fork(stock) >= 3


@on_two_gpus
def test_no_call_makes_a_context_on_a_gpu_that_the_process_does_not_use():
    torch.cuda.init()
    rp.wrap(bytearray(4))
    torch.cuda.set_device(1)
    side = torch.cuda.Stream()
    for call in [
        ones,
        Memory(1, pinned=True).tensor,
        Memory(1).tensor,
        lambda: rp.wrap(bytearray(4)),
        lambda: rp.wrap(cuda_array(Memory(1).array(), stream=side.cuda_stream)),
        lambda: rp.wrap(cuda_array(Memory(1).array()[:0])),
        lambda: rp.DataPtr(Memory(1).producer(), on_free=int),
        lambda: rp.cuda.record_stream(ones(), side),
        lambda: rp.StoragePtr(Memory(1).tensor()).fill(2),
        # An owner that calls the runtime, on our thread.
        lambda: rp.DataPtr(ones(), on_free=torch.cuda.is_current_stream_capturing),
    ]:
        on_a_new_thread(lambda: call() is None)  # noqa: B023
        rp.flush(timeout=20)
        assert not has_context(0), call
