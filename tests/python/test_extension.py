"""The crate as another extension uses it: `TensorRef`, conversions and Rust's owners."""

import weakref
from unittest import mock

import harness
import pytest
import rtorchptr as rp
import torch
from support import Owner, isolated


def test_a_borrow_changes_no_count():
    tensor, counts = torch.ones(2), []
    harness.sizes_around(tensor, lambda: counts.append(tensor._use_count()))
    assert counts == [1]


def test_a_borrow_follows_a_swap_that_frees_its_tensor():
    owner = Owner()
    tensor = owner.tensor()
    sizes = harness.sizes_around(tensor, lambda: torch.utils.swap_tensors(tensor, torch.ones(2, 5)))
    assert sizes == ((4,), (2, 5)) and owner.frees == 1


@pytest.mark.parametrize("wrong", [None, [1.0], mock.Mock(spec=torch.Tensor)])
def test_only_a_real_tensor_is_borrowed(wrong):
    with pytest.raises(TypeError, match="expected a torch.Tensor"):
        harness.to_list(wrong)


def test_rust_reads_and_writes_in_row_major_order():
    tensor = torch.arange(6.0).reshape(2, 3)
    assert harness.to_list(tensor.T) == [0, 3, 1, 4, 2, 5] and harness.sum_in_place(tensor) == 15
    harness.overwrite(tensor[:, 1], [-1, -2])
    assert tensor.tolist() == [[0, -1, 2], [3, -2, 5]]


def test_a_bool_that_is_seven_reaches_rust_as_a_byte():
    assert harness.to_bytes(torch.tensor([7], dtype=torch.uint8).view(torch.bool)) == b"\7"


def test_autograd_notices_a_write_from_rust():
    tensor = torch.ones(1, requires_grad=True)
    square = tensor * tensor
    harness.overwrite(tensor, [2])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.backward()


def test_a_write_from_rust_leaves_a_read_only_source_alone():
    source = bytes(4)
    tensor = rp.wrap(source, dtype=torch.float32)
    harness.overwrite(tensor, [2])
    assert tensor.add_(1) == 3 and source == bytes(4)


def test_a_tensor_that_python_has_is_never_unique():
    with pytest.raises(BufferError, match="has a Python object"):
        harness.take_unique(harness.owned([1]))


def test_rust_memory_is_an_ordinary_tensor_and_shows_in_the_counters():
    before = rp.counters()
    tensor = harness.shared(b"\x80\x3f\x00\x40", torch.bfloat16, [2])
    assert type(tensor) is torch.Tensor and tensor.add_(1).tolist() == [2, 3]
    after = rp.counters()
    assert after.owners_made - before.owners_made == 1
    assert after.bytes_shared - before.bytes_shared == 4 == after.bytes_copied - before.bytes_copied


def test_a_buffer_returns_to_its_pool_with_the_last_view():
    batches = harness.Batches(4)
    view = batches.take().fill_(1)[1:]
    address = view.untyped_storage().data_ptr()
    assert batches.idle() == 0
    del view
    again = batches.take()
    assert again.data_ptr() == address and again.sum() == 0


@isolated
def test_a_python_object_in_an_owner_is_dropped_with_the_gil():
    for drop in list.clear, lambda tensors: harness.call(tensors.clear):
        companion = Owner()
        alive, tensors = weakref.ref(companion), [harness.owned([1], companion)]
        companion.payload = [torch.ones(2), {"allocates": "when freed"}]
        del companion
        drop(tensors)
        assert alive() is None


def test_a_panic_in_an_owner_is_reported_and_survived(capfd):
    harness.panicking()
    assert "the owner is upset" in capfd.readouterr().err
