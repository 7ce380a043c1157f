import hashlib
import io
import multiprocessing
import operator

import harness
import numpy as np
import pytest
import rtorchptr as rp
import torch
from support import Owner, address_of, isolated, tensor_of_kind

both_views = pytest.mark.parametrize("view_of", [rp.to_numpy, rp.to_memoryview])

# Large enough for the allocator to unmap it, so that a dangling view is a crash.
LARGE = 1 << 18
MOVES = {
    "resize_": lambda tensor: tensor.resize_(2 * LARGE),
    "set_": lambda tensor: tensor.set_(torch.zeros(3, dtype=tensor.dtype)),
    "share_memory_": lambda tensor: tensor.share_memory_(),
    "storage resize_": lambda tensor: tensor.untyped_storage().resize_(0),
    "data": lambda tensor: setattr(tensor, "data", torch.zeros(3)),
    "swap": lambda tensor: torch.utils.swap_tensors(tensor, torch.zeros(3)),
    "lazy clone": lambda tensor: (tensor._lazy_clone(), tensor.add_(0)),
}


@both_views
@pytest.mark.parametrize(
    "dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
)
def test_a_view_is_the_tensors_memory(view_of, dtype):
    expected = np.arange(12).reshape(3, 4).astype(dtype)[1:, ::2].T
    array = np.asarray(view_of(torch.from_numpy(expected)))
    assert array.__array_interface__ == expected.__array_interface__


@both_views
@pytest.mark.parametrize("kind", ["scalar", "empty", "parameter", "inference", "expanded"])
def test_unusual_dense_tensors_have_views(view_of, kind):
    tensor = tensor_of_kind(kind)
    array = np.asarray(view_of(tensor))
    assert array.shape == tensor.shape and array.tolist() == tensor.tolist()
    assert array.flags.writeable == (kind not in ("expanded", "parameter"))


@both_views
@pytest.mark.parametrize("move", MOVES)
def test_a_view_outlives_whatever_happens_to_the_tensor(view_of, move):
    tensor = torch.arange(LARGE)
    view = view_of(tensor)
    MOVES[move](tensor)
    del tensor
    assert view[LARGE - 1] == LARGE - 1


@both_views
def test_the_owner_goes_with_the_last_view(view_of):
    owner = Owner()
    tensor = owner.tensor()
    first, second = view_of(tensor), view_of(tensor[1:])
    weak = rp.WeakStoragePtr(tensor)
    del tensor, first
    assert not weak.expired and owner.frees == 0
    del second
    assert weak.expired and owner.frees == 1


@both_views
def test_a_view_leaves_the_tensor_as_it_was(view_of):
    tensor = torch.ones(4)
    view = view_of(tensor)
    assert tensor.untyped_storage().resizable() and not tensor.is_shared()
    assert (tensor._use_count(), tensor._version) == (1, 0)
    view[0] = 5.0
    assert tensor._lazy_clone()[0] == 5


@both_views
def test_a_view_of_read_only_memory_is_read_only_and_no_copy(view_of):
    source, before = bytes(range(8)), rp.counters().bytes_copied
    tensor = rp.wrap(source)
    array = np.asarray(view_of(tensor))
    assert array.ctypes.data == address_of(source) and rp.counters().bytes_copied == before
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True
    tensor.zero_()
    del tensor, source
    assert array.tolist() == list(range(8))


def test_a_view_of_a_lazy_clone_is_read_only_and_keeps_its_values():
    tensor = torch.ones(4)._lazy_clone()
    array = rp.to_numpy(tensor)
    tensor.zero_()
    assert not array.flags.writeable and array.sum() == 4


def test_views_of_slices_of_one_storage_each_hold_it():
    owner = Owner()
    storage = owner.storage().untyped_storage()
    slices = [storage[start : start + 4] for start in (0, 4, 4, 8)]
    views = [rp.to_numpy(rp.TensorPtr.from_storage(part, torch.uint8, 4)) for part in slices]
    del storage, slices
    while views:
        assert owner.frees == 0
        views.pop()
    assert owner.frees == 1


@pytest.mark.not_under_memcheck
def test_two_extensions_taking_turns_do_not_pile_up_deleters():
    for tensor in torch.ones(4), torch.ones(4).share_memory_():
        for _ in range(100_000):
            rp.to_memoryview(tensor)
            harness.to_list(tensor)
        assert rp.to_numpy(tensor).sum() == 4


@pytest.mark.parametrize("strategy", ["file_descriptor", "file_system"])
@isolated
def test_shared_memory_stays_shared_under_a_view(strategy):
    torch.multiprocessing.set_sharing_strategy(strategy)
    tensor = torch.zeros(LARGE).share_memory_()
    array, address = rp.to_numpy(tensor), tensor.data_ptr()
    assert tensor.is_shared() and tensor.share_memory_().data_ptr() == address
    child = multiprocessing.get_context("spawn").Process(target=operator.iadd, args=(tensor, 1))
    child.start()
    child.join()
    assert array.sum() == LARGE == tensor.sum()
    del tensor, child
    assert array.sum() == LARGE


def test_a_view_of_a_mapped_file_outlives_the_tensor(tmp_path):
    np.arange(LARGE, dtype=np.float32).tofile(tmp_path / "file")
    tensor = torch.from_file(str(tmp_path / "file"), shared=True, size=LARGE)
    array = rp.to_numpy(tensor)
    assert tensor.untyped_storage().filename == str(tmp_path / "file")
    del tensor
    assert array[-1] == LARGE - 1


def test_the_buffer_gives_only_what_is_asked_for():
    tensor = torch.arange(6, dtype=torch.uint8).reshape(2, 3)
    base = rp.to_memoryview(tensor).obj
    assert hashlib.sha1(base).digest() == hashlib.sha1(bytes(range(6))).digest()
    with pytest.raises(BufferError, match="not contiguous"):
        hashlib.sha1(rp.to_memoryview(tensor.T).obj)
    with pytest.raises(TypeError, match="read-write"):
        io.BytesIO(b"x").readinto(rp.to_memoryview(rp.wrap(b"y")).obj)


@pytest.mark.parametrize("reach", [rp.to_numpy, rp.to_memoryview, rp.wrap, harness.to_list])
@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("sparse", "sparse"),
        ("csr", "sparse"),
        ("mkldnn", "oneDNN"),
        ("quantized", "quantized"),
        ("nested", "nested"),
        ("jagged", "nested"),
        ("meta", "meta"),
        ("fake", "fake"),
        ("symbolic", "fake"),
        ("wrapper", "wrapper subclass"),
        ("functional", "functional"),
        ("zero", "zero"),
        ("batched", "functorch"),
        ("conjugate", "resolve_conj"),
        ("negative", "resolve_neg"),
        ("emptied", "needs 24 bytes and there are 0"),
    ],
)
def test_a_tensor_without_plain_bytes_is_refused(reach, kind, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        reach(tensor_of_kind(kind))


def test_a_shape_that_is_too_large_for_its_storage_is_refused():
    tensor = tensor_of_kind("shrunk")
    with pytest.raises(ValueError, match="needs 400 bytes and there are 8"):
        rp.to_numpy(tensor)


@both_views
def test_a_dtype_that_numpy_lacks_names_the_way_out(view_of):
    with pytest.raises(TypeError, match=r"no bfloat16.*t.view\(torch.uint16\)"):
        view_of(tensor_of_kind("bfloat16"))


def test_torchs_copy_for_us_respects_a_guard():
    z = torch.ones(2, 3, dtype=torch.complex64)
    with harness.write(z), pytest.raises(BufferError, match="already borrowed"):
        harness.contiguous(z.conj().T)
    assert harness.contiguous(z.conj().T).is_contiguous()
