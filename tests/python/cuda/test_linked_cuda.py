"""What only the linked crate has. The harness is a second copy of it beside the package's."""

import harness
import pytest
import rtorchptr as rp
import torch
from driver import Gate, library
from foreign import Dlpack, Memory, N, is_freed_under_a_read, over, survives
from gpu import on_gpu, on_the_simulation
from test_device_memory import ones, shard
from test_pinned import copied_by_a_fork, pages_at


@on_gpu
def test_a_dlpack_export_records_its_consumer_and_outlives_a_resize():
    side = torch.cuda.Stream()
    assert is_freed_under_a_read(Memory.tensor, side, lambda t, _: harness.through_dlpack(t, None))
    assert survives(Memory().tensor, side, harness.through_dlpack)
    if torch.__version__ >= (2, 13):
        source = rp.wrap(Dlpack(Memory().array(read_only=True)))
        assert rp.StoragePtr(harness.through_dlpack(source, None)).data_ptr.read_only

    # Each copy of the crate keeps it for as long as it needs, whichever came first.
    ways = [lambda it: harness.through_dlpack(it, None), lambda it: over(rp.DataPtr(it))]
    for order in ways, ways[::-1]:
        tensor = ones()
        first, second = (way(tensor) for way in order)
        del first
        rp.flush(timeout=20)
        shard(tensor)
        assert second.tolist() == [1] * N
        del tensor, second
        rp.flush(timeout=20)
        assert torch.cuda.memory_allocated() == 0


@on_gpu
def test_callbacks_and_the_limit_hold_when_another_copy_of_the_crate_came_first():
    stream, first, second, seen = torch.cuda.current_stream(), Memory(), Memory(), []
    with Gate(stream):
        harness.from_device_ptr(first.address, N, stream, first.array())
        rp.DataPtr(second.producer(), on_free=lambda: seen.append(second.frees))
        second.assert_kept()
        assert (rp.cuda.pending_bytes(), seen) == (2 * N, [])
    second.assert_freed()
    assert seen == [1]


@on_gpu
def test_a_pinned_buffer_is_shared_with_a_child_and_private_again_afterwards():
    side = torch.cuda.Stream()
    assert survives(lambda: harness.pinned_buffer([1] * N)[0], side)
    tensor = harness.pinned_from_a_pool()
    middle = tensor.data_ptr() + tensor.nbytes // 2
    assert tensor.is_pinned() and (tensor == 7).all()
    assert pages_at(middle)[0] and copied_by_a_fork(tensor) == 0
    del tensor
    rp.flush(timeout=20)
    assert not pages_at(middle)[0]


@on_the_simulation
def test_a_buffer_that_cannot_be_pinned_comes_back_whole():
    rp.cuda.pinned_empty(1)
    library().simulate_crash()
    values = [float(it) for it in range(40_000)]
    assert harness.pinned_buffer(values)[1].startswith(f"{values}: could not pin 160000 bytes")


@on_gpu
def test_a_listener_that_panics_is_still_told_of_each_event():
    side, kinds = torch.cuda.Stream(), harness.Kinds()
    side.synchronize()
    torch.cuda.synchronize()
    assert kinds.seen()[-2:] == ["stream_synchronization", "device_synchronization"]


@pytest.mark.skipif(torch.cuda.device_count() > 0, reason="there is a GPU")
def test_without_a_gpu_each_call_says_so():
    with pytest.raises(RuntimeError, match="cuda:1 cannot be used"):
        harness.current_stream("cuda:1")
    assert harness.pinned_buffer([1.5])[1].startswith("[1.5]: cuda cannot be used")
