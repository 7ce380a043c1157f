import copy
import gc
import pickle
from unittest import mock

import pytest
import rtorchptr as rp
import torch
from support import Owner, tensor_of_kind

both_kinds = pytest.mark.parametrize("make", [Owner.handle, Owner.storage])


@both_kinds
def test_the_last_handle_frees_once(make):
    owner = Owner()
    first = make(owner)
    assert (first.use_count, first.unique) == (1, True)
    second, third = type(first)(first), copy.copy(first)
    assert (first.use_count, first.unique) == (3, False)
    first.close()
    del second
    assert (third.use_count, owner.frees) == (1, 0)
    third.close()
    third.close()
    assert owner.frees == 1


@both_kinds
def test_a_weak_handle_locks_until_the_bytes_are_freed(make):
    owner = Owner()
    strong = make(owner)
    assert strong.weak_use_count == 1
    weak = strong.weak()
    again = type(weak)(weak)
    assert (weak.use_count, weak.weak_use_count, weak.expired) == (1, 3, False)
    assert weak.lock() == strong and weak == again and weak.address == strong.address
    strong.close()
    assert (weak.lock(), weak.expired, weak.use_count, owner.frees) == (None, True, 0, 1)


def test_counts_agree_with_torch():
    tensor = torch.ones(3)
    handle = rp.TensorPtr(tensor)
    assert handle.use_count == tensor._use_count() == 2
    assert handle.address == tensor._cdata
    storage = rp.StoragePtr(tensor)
    assert storage.use_count == torch._C._storage_Use_Count(storage.address) == 2
    assert tensor.untyped_storage()._cdata == storage.address
    assert storage.use_count == 3


def test_a_handle_keeps_the_python_object_and_its_attributes():
    tensor = torch.nn.Parameter(torch.ones(3))
    tensor.label = "kept"
    handle = rp.TensorPtr(tensor)
    del tensor
    assert handle.tensor().label == "kept" and type(handle.tensor()) is torch.nn.Parameter


def test_locking_what_only_python_holds_gives_the_same_object():
    tensor = torch.ones(3)
    storage = torch.UntypedStorage(8)
    weak, weak_storage = rp.WeakTensorPtr(tensor), rp.WeakStoragePtr(storage)
    assert weak.lock().tensor() is tensor and weak_storage.lock().untyped_storage() is storage
    del tensor, storage
    assert weak.lock() is None and weak_storage.lock() is None


def test_a_storage_handle_comes_from_any_of_torchs_forms():
    tensor = torch.ones(4)
    with pytest.warns(UserWarning, match="TypedStorage"):
        torch.storage._reset_warn_typed_storage_removal()
        typed = tensor.storage()
    sources = [tensor, tensor[1:], tensor.untyped_storage(), typed, rp.TensorPtr(tensor)]
    assert len({rp.StoragePtr(source) for source in sources}) == 1


@both_kinds
def test_hash_and_equality_survive_close(make):
    first, other = make(Owner()), make(Owner())
    second = copy.copy(first)
    table = {first: "first", other: "other"}
    first.close()
    assert first == second != other and table[first] == table[second] == "first"
    assert sorted([first, other]) == sorted([first, other], key=lambda handle: handle.address)
    assert first != first.address


@both_kinds
def test_use_after_close_is_an_error(make):
    with make(Owner()) as handle:
        weak = handle.weak()
    weak.close()
    assert handle.closed and "closed" in repr(handle)
    uses = [lambda: handle.use_count, lambda: handle.data_address, handle.weak, handle.__enter__]
    for use in [*uses, weak.lock, lambda: rp.StoragePtr(handle)]:
        with pytest.raises(ValueError, match="closed"):
            use()


@both_kinds
def test_a_handle_cannot_be_pickled(make):
    with pytest.raises(TypeError):
        pickle.dumps(make(Owner()))


def test_a_deleter_may_use_the_handle_that_is_closing():
    seen = []
    data = rp.DataPtr(on_free=lambda: seen.append((handle.closed, handle.close())))
    handle = rp.StoragePtr.from_data_ptr(data)
    handle.close()
    assert seen == [(True, None)]


def test_a_handle_in_a_cycle_with_its_own_object_is_collected():
    owners = Owner(), Owner()
    tensor, storage = owners[0].tensor(), owners[1].storage().untyped_storage()
    tensor.handle, storage.handle = rp.TensorPtr(tensor), rp.StoragePtr(storage)
    gc.collect()
    assert tensor.handle.use_count == storage.handle.use_count == 2
    del tensor, storage
    gc.collect()
    assert [owner.frees for owner in owners] == [1, 1]


def test_a_cycle_that_another_handle_holds_is_not_collected():
    tensor = torch.ones(3)
    tensor.handle = rp.TensorPtr(tensor)
    outside = rp.TensorPtr(tensor)
    del tensor
    gc.collect()
    assert outside.tensor().handle == outside and not outside.tensor().handle.closed


@pytest.mark.parametrize("wrong", [None, [1.0], mock.Mock(spec=torch.Tensor), torch.Tensor])
def test_only_a_real_tensor_is_accepted(wrong):
    for kind in rp.TensorPtr, rp.StoragePtr, rp.WeakTensorPtr, rp.WeakStoragePtr:
        with pytest.raises(TypeError, match="expected a"):
            kind(wrong)


@pytest.mark.parametrize(
    "kind", ["plain", "transposed", "expanded", "scalar", "empty", "parameter", "conjugate"]
)
def test_metadata_agrees_with_torch(kind):
    tensor = tensor_of_kind(kind)
    tensor = tensor[1:] if kind == "plain" else tensor
    handle = rp.TensorPtr(tensor)
    assert (handle.shape, handle.strides) == (tensor.shape, tensor.stride())
    assert (handle.ndim, handle.numel) == (tensor.ndim, tensor.numel())
    assert (handle.dtype, handle.device) == (tensor.dtype, tensor.device)
    assert (handle.layout, handle.is_contiguous) == (tensor.layout, tensor.is_contiguous())
    assert (handle.version, handle.requires_grad) == (tensor._version, tensor.requires_grad)
    assert handle.storage_offset == tensor.storage_offset()
    assert handle.data_address == tensor.data_ptr()
    storage = tensor.untyped_storage()
    ours = handle.storage()
    assert (ours.nbytes, ours.device) == (storage.nbytes(), storage.device)
    assert (ours.resizable, ours.data_address) == (storage.resizable(), storage.data_ptr())


@pytest.mark.parametrize("kind", ["sparse", "csr", "mkldnn", "jagged", "meta", "fake", "quantized"])
def test_unusual_tensors_report_what_they_have(kind):
    tensor = tensor_of_kind(kind)
    handle = rp.TensorPtr(tensor)
    assert (handle.layout, handle.device) == (tensor.layout, tensor.device)
    assert (handle.dtype, handle.ndim) == (tensor.dtype, tensor.ndim)


@pytest.mark.parametrize(
    ("kind", "name", "cause"),
    [
        ("nested", "shape", "nested tensor has no sizes"),
        ("nested", "strides", "nested tensor has no strides"),
        ("sparse", "strides", "sparse tensor has no strides"),
        ("csr", "strides", "strides"),
        ("sparse", "data_address", "no storage"),
        ("inference", "version", "inference tensor has no version"),
        ("meta", "data_address", "meta"),
        ("fake", "data_address", "fake"),
        ("wrapper", "data_address", "wrapper subclass"),
    ],
)
def test_missing_metadata_is_an_error_that_says_why(kind, name, cause):
    with pytest.raises((TypeError, RuntimeError), match=cause):
        getattr(rp.TensorPtr(tensor_of_kind(kind)), name)


def test_the_version_follows_changes_in_place():
    handle = rp.TensorPtr(torch.ones(4))
    handle.tensor()[2:].add_(1)
    assert handle.version == 1


def test_a_tensor_over_a_storage_takes_strides_and_an_offset():
    base = torch.arange(8, dtype=torch.int16)
    handle = rp.TensorPtr.from_storage(base, torch.int16, (2, 2), strides=(1, 4), storage_offset=1)
    assert handle.tensor().tolist() == [[1, 5], [2, 6]] and handle.storage() == rp.StoragePtr(base)


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"shape": 5}, ValueError, "needs 20 bytes and there are 16"),
        ({"shape": 4, "storage_offset": 1}, ValueError, "does not fit"),
        ({"shape": 2, "strides": -1}, ValueError, "negative"),
        ({"shape": (2, 2), "strides": 1}, ValueError, "2 dimensions but there are 1"),
        ({"shape": (2**40, 2**40)}, ValueError, "overflows"),
        ({"shape": 1, "storage_offset": 2**62}, ValueError, "overflows"),
        ({"shape": 1, "dtype": torch.qint8}, TypeError, "quantizer"),
    ],
)
def test_a_tensor_must_fit_its_storage(arguments, error, cause):
    storage = Owner().storage()
    with pytest.raises(error, match=cause):
        rp.TensorPtr.from_storage(storage, **{"dtype": torch.float32, **arguments})
    assert storage.use_count == 1


def test_a_borrow_adds_no_count_and_ends_with_its_handle():
    handle = Owner().handle()
    borrow, owned = rp.MaybeOwned.borrowed(handle), rp.MaybeOwned.owned(handle)
    assert (borrow.is_borrowed, owned.is_borrowed, handle.use_count) == (True, False, 2)
    assert rp.TensorPtr(borrow) == rp.TensorPtr(owned) == handle
    handle.close()
    with pytest.raises(ValueError, match="closed"):
        borrow.tensor()
    assert owned.tensor().shape == (4,)


def test_a_borrow_of_a_tensor_cannot_outlive_it():
    owner = Owner()
    with rp.MaybeOwned.borrowed(owner.tensor()) as borrow:
        assert (borrow.tensor()._use_count(), owner.frees) == (1, 0)
    assert owner.frees == 1 and borrow.closed


def test_an_empty_maybe_owned_has_no_tensor():
    assert not rp.MaybeOwned()
    with pytest.raises(ValueError, match="empty"):
        rp.MaybeOwned().tensor()


def test_expect_contiguous_copies_only_when_it_must():
    tensor = torch.arange(6).reshape(2, 3)
    same = rp.TensorPtr(tensor).expect_contiguous()
    assert same.is_borrowed and same.tensor() is tensor
    copied = rp.TensorPtr(tensor.T).expect_contiguous()
    assert not copied.is_borrowed and copied.tensor().is_contiguous()
    assert torch.equal(copied.tensor(), tensor.T)


def test_expect_contiguous_keeps_gradients_and_lazy_bits():
    leaf = torch.ones(2, 3, requires_grad=True)
    rp.TensorPtr(leaf.T).expect_contiguous().tensor().sum().backward()
    assert leaf.grad.sum() == 6
    conjugate = torch.full((2, 3), 1j).T.conj()
    assert torch.equal(rp.TensorPtr(conjugate).expect_contiguous().tensor(), conjugate)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_expect_contiguous_refuses_a_tensor_larger_than_its_storage(requires_grad):
    tensor = torch.ones(600, 600, requires_grad=requires_grad).T
    tensor.untyped_storage().resize_(8)
    with pytest.raises(ValueError, match="does not fit"):
        rp.TensorPtr(tensor).expect_contiguous()


def test_garbage_that_is_being_collected_cannot_be_locked():
    tensor, locked = torch.ones(3), []
    weak = rp.WeakTensorPtr(tensor)
    tensor.cycle = tensor
    # A storage's deleter runs only once the collector has begun to clear things.
    data = rp.DataPtr(on_free=lambda: locked.append(weak.lock()))
    tensor.late = rp.StoragePtr.from_data_ptr(data).untyped_storage()
    del tensor
    gc.collect()
    assert locked == [None] and weak.expired
