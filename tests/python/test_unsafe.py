import ctypes

import pytest
import rtorchptr as rp
import torch
from rtorchptr import unsafe
from support import Owner, address_of

both_kinds = pytest.mark.parametrize("make", [Owner.handle, Owner.storage])
uncounted = pytest.mark.parametrize(
    ("make", "kind"), [(Owner.handle, rp.TensorPtr), (Owner.data_ptr, rp.StoragePtr)]
)


class Deleter:
    def __init__(self):
        self.calls = []
        self.function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.calls.append)
        self.address = ctypes.cast(self.function, ctypes.c_void_p).value


@both_kinds
def test_a_reference_is_handed_out_and_taken_back(make):
    owner = Owner()
    handle = make(owner)
    address = unsafe.into_raw(handle)
    assert handle.closed and address == handle.address and owner.frees == 0
    borrowed = unsafe.from_borrowed(type(handle), address)
    back = unsafe.from_raw(type(handle), address)
    assert back.use_count == 2 and back == borrowed
    del back, borrowed
    assert owner.frees == 1


def test_a_reference_from_torchs_own_address_keeps_the_python_object():
    tensor = torch.ones(2)
    tensor.label = "kept"
    handle = unsafe.from_borrowed(rp.TensorPtr, tensor._cdata)
    del tensor
    assert handle.tensor().label == "kept"


def test_null_is_none():
    assert unsafe.from_raw(rp.TensorPtr, 0) is None
    assert unsafe.from_borrowed(rp.StoragePtr, 0) is None
    with pytest.raises(ValueError, match="null"):
        unsafe.from_new(rp.TensorPtr, 0)
    with pytest.raises(TypeError, match="TensorPtr or StoragePtr"):
        unsafe.from_raw(int, 0)


@uncounted
def test_the_count_deletes_an_object_from_new(make, kind):
    owner = Owner()
    handle = unsafe.from_new(kind, unsafe.new_uncounted(make(owner)))
    assert (handle.use_count, handle.weak_use_count, owner.frees) == (1, 1, 0)
    handle.close()
    assert owner.frees == 1


@uncounted
def test_the_count_never_deletes_an_object_in_an_arena(make, kind):
    owner = Owner()
    address = unsafe.new_uncounted(make(owner))
    with unsafe.from_arena(kind, address, expected_decrefs=1) as handle:
        assert handle.data_address == address_of(owner.bytes)
    assert owner.frees == 0
    unsafe.delete_uncounted(kind, address)
    assert owner.frees == 1


def test_a_c_deleter_is_called_once_with_its_context():
    source, deleter = bytearray(8), Deleter()
    data = unsafe.data_ptr(address_of(source), 8, context=42, deleter=deleter.address)
    assert (unsafe.get_context(data), unsafe.get_deleter(data)) == (42, deleter.address)
    assert unsafe.mutable_get(data) == data.address == address_of(source)
    rp.StoragePtr.from_data_ptr(data).untyped_storage().fill_(3)
    assert deleter.calls == [42] and source == b"\3" * 8


def test_without_a_deleter_nothing_is_owned():
    source = bytearray(8)
    data = unsafe.data_ptr(address_of(source), 8)
    assert data and (unsafe.get_context(data), unsafe.get_deleter(data)) == (0, 0)


def test_after_release_context_the_deleter_does_not_run():
    deleter = Deleter()
    with unsafe.data_ptr(0, 0, context=42, deleter=deleter.address) as data:
        assert unsafe.release_context(data) == 42 and not data
    assert deleter.calls == []


def test_only_the_expected_deleter_is_exchanged():
    old, new = Deleter(), Deleter()
    with unsafe.data_ptr(0, 0, context=42, deleter=old.address) as data:
        assert not unsafe.compare_exchange_deleter(data, new.address, new.address)
        assert unsafe.get_deleter(data) == old.address
        assert unsafe.compare_exchange_deleter(data, old.address, new.address)
    assert (old.calls, new.calls) == ([], [42])


def test_the_device_can_be_relabelled():
    data = unsafe.data_ptr(0, 0, device=torch.device("meta"))
    assert data.device == torch.device("meta")
    unsafe.set_device(data, "cuda:3")
    data.clear()
    assert data.device == torch.device("cuda:3")
    for name in "gpu", "", "cuda:300":
        with pytest.raises(ValueError, match="not a device"):
            unsafe.set_device(data, name)


def test_read_only_bytes_have_no_mutable_address():
    with pytest.raises(BufferError, match="read-only"):
        unsafe.mutable_get(rp.DataPtr(b"bytes"))
