"""Byte operations, shared storages and allocators."""

import mmap
import multiprocessing
import os
import traceback

import numpy as np
import pytest
import rtorchptr as rp
import torch
from support import Owner, address_of, isolated


def storage_of(data):
    return rp.StoragePtr(torch.tensor(list(data), dtype=torch.uint8))


def test_fill_and_zero_agree_with_torch():
    storage = storage_of(b"abcdef")
    storage.fill(7, 1, 3)
    storage.zero(5)
    assert storage.untyped_storage().tolist() == [97, 7, 7, 7, 101, 0]
    storage.fill(255)
    assert storage.memoryview().tobytes() == b"\xff" * 6


@pytest.mark.parametrize(
    "source", [b"xy", np.array([120, 121], np.uint8), storage_of(b"xy").untyped_storage()]
)
def test_copy_takes_any_bytes(source):
    storage = storage_of(b"abcd")
    storage.copy_from(source, 1)
    assert storage.memoryview() == b"axyd"


def test_a_copy_may_overlap_its_source():
    storage = storage_of(b"abcdef")
    storage.copy_from(storage.memoryview(0, 4), 2)
    assert storage.memoryview() == b"ababcd"


@pytest.mark.parametrize("other", [b"", b"a", b"ab", b"abc", b"b", b"\xff"])
def test_compare_sorts_as_bytes_do(other):
    expected = (other < b"ab") - (other > b"ab")
    assert storage_of(b"ab").compare(other) == expected
    assert storage_of(b"ab").compare(storage_of(other)) == expected


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        (lambda storage: storage.fill(1, 2, 3), "bytes 2 to 5 are not within the 4"),
        (lambda storage: storage.zero(5), "not within"),
        (lambda storage: storage.zero(2**63 - 1, 2**63 - 1), "not within"),
        (lambda storage: storage.zero(-1), "negative"),
        (lambda storage: storage.fill(256), "256 is not a byte"),
        (lambda storage: storage.copy_from(b"xyz", 2), "not within"),
        (lambda storage: storage.memoryview(0, 5), "not within"),
    ],
)
def test_bytes_outside_the_storage_are_refused(operation, cause):
    storage = storage_of(b"abcd")
    with pytest.raises(ValueError, match=cause):
        operation(storage)
    assert storage.memoryview() == b"abcd"


def test_a_meta_storage_has_no_bytes():
    with pytest.raises(TypeError, match="meta"):
        rp.StoragePtr(torch.ones(2, device="meta")).zero()


def test_writing_bytes_leaves_a_read_only_source_alone():
    source = b"ab" + b"cd"[:]
    storage = rp.StoragePtr(rp.wrap(source))
    before = storage.memoryview()
    storage.zero(2)
    assert before.readonly and before == source == b"abcd" and storage.memoryview() == b"ab\0\0"


def test_another_mapping_of_a_shared_storage_sees_its_writes():
    storage = rp.StoragePtr.new_shared(5)
    assert storage.untyped_storage().is_shared() and not storage.resizable
    storage.fill(3, 1)
    descriptor = storage.dup_fd()
    with mmap.mmap(descriptor, 5) as pages:
        assert pages[:] == b"\0\3\3\3\3"
    os.close(descriptor)


@isolated
def test_another_process_writes_to_a_shared_storage():
    storage = rp.StoragePtr.new_shared(4)
    tensor = rp.TensorPtr.from_storage(storage, torch.uint8, 4).tensor()
    spawn = multiprocessing.get_context("spawn")
    child = spawn.Process(target=torch.fill_, args=(tensor, 9))
    child.start()
    child.join()
    assert storage.memoryview() == b"\x09" * 4


def test_what_cannot_be_shared_is_an_error():
    with pytest.raises(ValueError, match="at least 1 byte"):
        rp.StoragePtr.new_shared(0)
    with pytest.raises(RuntimeError, match="unable to"):
        rp.StoragePtr.new_shared(1 << 60)
    with pytest.raises(ValueError, match="not shared"):
        storage_of(b"a").dup_fd()


def test_torchs_own_allocator_makes_an_ordinary_storage():
    storage = rp.StoragePtr.allocate(10, resizable=False)
    assert (storage.nbytes, storage.resizable, storage.data_address % 64) == (10, False, 0)
    assert rp.Allocator.of("cpu") == rp.Allocator.of(torch.device("cpu"))
    assert rp.StoragePtr.allocate(8, rp.Allocator.of("meta")).device.type == "meta"
    with pytest.raises(ValueError, match="no allocator for xla"):
        rp.Allocator.of("xla")


@pytest.mark.not_under_memcheck
def test_too_much_memory_is_an_error():
    with pytest.raises(torch.OutOfMemoryError, match=str(1 << 60)):
        rp.StoragePtr.allocate(1 << 60)


def test_a_storage_grows_through_its_allocator_and_frees_each_block_once():
    owners = []

    def allocate(nbytes):
        owners.append(Owner(nbytes))
        return owners[-1].data_ptr()

    storage = rp.StoragePtr.allocate(16, rp.Allocator(allocate))
    tensor = rp.TensorPtr.from_storage(storage, torch.float32, 4).tensor().fill_(2)
    tensor.resize_(100)
    assert [(len(owner.bytes), owner.frees) for owner in owners] == [(16, 1), (400, 0)]
    assert tensor.data_ptr() == address_of(owners[1].bytes) and tensor[3] == 2
    del storage, tensor
    assert [owner.frees for owner in owners] == [1, 1]


@pytest.mark.parametrize(
    ("allocate", "error", "cause"),
    [
        (lambda nbytes: bytearray(nbytes - 1), ValueError, "31 bytes when asked for 32"),
        (lambda nbytes: bytes(nbytes), ValueError, "read-only"),
        (lambda nbytes: memoryview(bytearray(64))[1:], ValueError, "not a multiple of 16"),
        (lambda nbytes: None, TypeError, "not NoneType"),
        (lambda nbytes: bytearray(1 << 60), torch.OutOfMemoryError, "32 bytes"),
    ],
)
def test_what_an_allocator_gives_is_checked(allocate, error, cause):
    with pytest.raises(error, match=cause):
        rp.StoragePtr.allocate(32, rp.Allocator(allocate))


def test_an_allocators_exception_reaches_our_caller_as_itself_and_torchs_as_text():
    def only_small(nbytes):
        if nbytes > 16:
            raise LookupError("no such block")
        return bytearray(16)

    allocator = rp.Allocator(only_small)
    with pytest.raises(LookupError) as raised:
        allocator.allocate(17)
    assert traceback.extract_tb(raised.tb)[-1].name == "only_small"
    storage = rp.StoragePtr.allocate(16, allocator).untyped_storage()
    with pytest.raises(RuntimeError, match="allocator failed: LookupError: no such block"):
        storage.resize_(17)
    assert storage.nbytes() == 16
