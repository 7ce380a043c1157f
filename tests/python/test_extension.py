"""Both crates as an extension uses them: `TensorRef`, conversions and Rust's owners."""

import weakref
from unittest import mock

import pytest
import rtorchptr as rp
import torch
from support import Owner, data_address, isolated


def test_a_borrow_changes_no_count(ext):
    tensor, counts = torch.ones(2), []
    ext.sizes_around(tensor, lambda: counts.append(tensor._use_count()))
    assert counts == [1]


def test_a_borrow_follows_a_swap_that_frees_its_tensor(ext):
    owner = Owner()
    tensor = owner.tensor()
    sizes = ext.sizes_around(tensor, lambda: torch.utils.swap_tensors(tensor, torch.ones(2, 5)))
    assert sizes == ((4,), (2, 5)) and owner.frees == 1


@pytest.mark.parametrize("wrong", [None, [1.0], mock.Mock(spec=torch.Tensor)])
def test_only_a_real_tensor_is_borrowed(ext, wrong):
    with pytest.raises(TypeError, match="expected a torch.Tensor"):
        ext.to_list(wrong)


def test_rust_reads_and_writes_in_row_major_order(ext):
    tensor = torch.arange(6.0).reshape(2, 3)
    assert ext.to_list(tensor.T) == [0, 3, 1, 4, 2, 5]
    ext.overwrite(tensor[:, 1], [-1, -2])
    assert tensor.tolist() == [[0, -1, 2], [3, -2, 5]]


def test_a_bool_that_is_seven_reaches_rust_as_a_byte(ext):
    assert ext.to_bytes(torch.tensor([7], dtype=torch.uint8).view(torch.bool)) == b"\7"


def test_autograd_notices_a_write_from_rust(ext):
    tensor = torch.ones(1, requires_grad=True)
    square = tensor * tensor
    ext.overwrite(tensor, [2])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.backward()


def test_a_write_from_rust_leaves_a_read_only_source_alone(ext):
    source = bytes(4)
    tensor = rp.wrap(source, dtype=torch.float32)
    ext.overwrite(tensor, [2])
    assert tensor.add_(1) == 3 and source == bytes(4)


def test_rust_memory_is_an_ordinary_tensor_and_shows_in_the_counters(ext):
    before = rp.counters()
    tensor = ext.shared(b"\x80\x3f\x00\x40", torch.bfloat16, [2])
    assert type(tensor) is torch.Tensor and tensor.add_(1).tolist() == [2, 3]
    after = rp.counters()
    assert after.owners_made - before.owners_made == 1
    assert after.bytes_shared - before.bytes_shared == 4 == after.bytes_copied - before.bytes_copied


def test_a_buffer_returns_to_its_pool_with_the_last_view(ext):
    batches = ext.Batches(4)
    view = batches.take().fill_(1)[1:]
    address = view.untyped_storage().data_ptr()
    assert batches.idle() == 0
    del view
    again = batches.take()
    assert again.data_ptr() == address and again.sum() == 0


@isolated
def test_a_python_object_in_an_owner_is_dropped_with_the_gil(ext):
    for drop in list.clear, lambda tensors: ext.call(tensors.clear):
        companion = Owner()
        alive, tensors = weakref.ref(companion), [ext.owned([1], companion)]
        companion.payload = [torch.ones(2), {"allocates": "when freed"}]
        del companion
        drop(tensors)
        assert alive() is None


def test_a_panic_in_an_owner_is_reported_and_survived(ext, capfd):
    ext.panicking()
    assert "the owner is upset" in capfd.readouterr().err


def test_metadata_is_torchs(ext):
    t = torch.ones(4, 6, dtype=torch.bfloat16).add_(1)[1:, ::2].requires_grad_()
    expected = (
        (6, data_address(t), torch.device("cpu")),
        ((3, 3), (6, 2), 2, 9, False),
        (torch.bfloat16, torch.strided, False, True, 1),
    )
    assert ext.describe(t) == [expected] * 2


def test_an_exception_from_a_subclass_comes_through_as_itself(ext):
    class Shy(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            raise KeyError(func)

    shy = torch.Tensor._make_wrapper_subclass(Shy, (2,), dispatch_sizes_strides_policy="sizes")
    with pytest.raises(KeyError, match="size"):
        ext.sizes_around(shy, int)


def test_references_are_counted_as_c10_does(ext):
    assert ext.count_references() == ([[1, 2], [3, 3], [0, 1]], True)


def test_new_tensors_are_zeros_of_what_was_asked(ext):
    t = ext.zeros(torch.int16, [2, 3], "cpu")
    assert (t.dtype, t.tolist()) == (torch.int16, [[0] * 3] * 2)
    assert ext.zeros(torch.bool, [], torch.device("meta")).is_meta
    for arguments, kind, message in [
        ((torch.float32, [1 << 62], "cpu"), ValueError, "overflows"),
        ((torch.uint8, [1 << 60], "cpu"), torch.OutOfMemoryError, "could not allocate"),
        ((torch.qint8, [1], "cpu"), TypeError, "quantizer"),
        ((torch.uint8, [1], "gpu"), ValueError, "is not a device"),
        ((torch.uint8, [1], "cuda:99"), RuntimeError, "cuda:99"),
    ]:
        with pytest.raises(kind, match=message):
            ext.zeros(*arguments)


@pytest.mark.parametrize(("shape", "message"), [([3], "does not fit"), ([1], "the owner has 8")])
def test_an_owner_of_the_wrong_size_is_refused_and_dropped(ext, shape, message):
    companion = Owner()
    alive = weakref.ref(companion)
    with pytest.raises(ValueError, match=message):
        ext.owned([1, 2], companion, shape)
    del companion
    assert alive() is None


def test_a_copy_of_the_wrong_length_or_dtype_changes_nothing(ext):
    t = torch.ones(2)
    with pytest.raises(ValueError, match="has 2 elements and the slice has 1"):
        ext.overwrite(t, [0])
    with pytest.raises(TypeError, match="holds float32, not uint8"):
        ext.to_bytes(t)
    assert (t.tolist(), t._version) == ([1, 1], 0)


def test_an_extension_sees_the_counters_of_the_process(ext):
    before, kept = ext.live_owners(), [rp.wrap(bytearray(1)), ext.owned([1])]
    assert ext.live_owners() == before + len(kept)


def test_a_panic_while_attached_reaches_the_caller(ext):
    with pytest.raises(BaseException, match="the model is upset"):
        ext.panic_while_attached()
