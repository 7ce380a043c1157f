import functools
import gc
import sys

import numpy as np
import pytest
import rtorchptr as rp
import torch
from support import Owner, address_of


def test_an_empty_data_ptr_is_false():
    empty = rp.DataPtr()
    assert not empty and (empty.address, empty.nbytes, empty.device.type) == (0, 0, "cpu")


def test_clear_runs_the_deleter_once_and_lets_the_source_go():
    owner = Owner()
    data = owner.data_ptr()
    assert data and (data.address, data.nbytes) == (address_of(owner.bytes), 16)
    with pytest.raises(BufferError):
        owner.bytes.clear()
    data.clear()
    data.clear()
    assert (owner.frees, bool(data), data.closed) == (1, False, False)
    owner.bytes.clear()


def test_callbacks_run_in_order_after_the_source_is_let_go():
    source, calls = bytearray(4), []
    with rp.DataPtr(source, on_free=lambda: calls.append(source.clear())) as data:
        data.on_free(lambda: calls.append("second"))
    assert calls == [None, "second"]


def test_a_storage_takes_the_data_ptr_over():
    owner = Owner()
    data = owner.data_ptr()
    storage = rp.StoragePtr.from_data_ptr(data)
    info = storage.data_ptr
    assert (info.address, info.nbytes, info.read_only) == (address_of(owner.bytes), 16, False)
    assert data.closed and storage.resizable and owner.frees == 0
    with pytest.raises(ValueError, match="closed"):
        rp.StoragePtr.from_data_ptr(data)


def test_growing_a_storage_moves_it_and_frees_the_owner():
    owner = Owner()
    tensor = owner.tensor().fill_(2)
    tensor.resize_(100)
    assert owner.frees == 1 and tensor[:4].tolist() == [2] * 4


def test_a_read_only_data_ptr_makes_a_storage_that_copies_on_write():
    source = bytes(8)
    data = rp.DataPtr(source)
    assert data.read_only
    storage = rp.StoragePtr.from_data_ptr(data)
    assert storage.data_ptr.read_only
    storage.untyped_storage().fill_(1)
    assert source == bytes(8) and not storage.data_ptr.read_only


def test_bad_arguments_do_not_call_back():
    owner = Owner()
    with pytest.raises(ValueError, match="not contiguous"):
        rp.DataPtr(np.ones(4)[::2], on_free=owner.free)
    with pytest.raises(TypeError, match="callable"):
        rp.DataPtr(owner.bytes, on_free=3)
    assert owner.frees == 0


def test_an_exception_in_a_deleter_is_reported(monkeypatch):
    reports = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reports.append(report.exc_type))
    rp.DataPtr(on_free=lambda: 1 / 0).close()
    assert reports == [ZeroDivisionError]


def test_a_deleter_leaves_an_exception_in_flight_alone():
    owner = Owner()
    with pytest.raises(ZeroDivisionError):
        torch.add(owner.tensor(), 1 / 0)
    assert owner.frees == 1


def test_any_number_of_callbacks_run_after_the_source_is_let_go():
    source, calls = bytearray(4), []
    with rp.DataPtr(source, on_free=source.clear) as data:
        for index in range(10_000):
            data.on_free(functools.partial(calls.append, index))
    assert calls == list(range(10_000)) and not source


def test_a_data_ptr_in_a_cycle_with_its_callback_is_collected():
    owner = Owner()
    owner.data, source = owner.data_ptr(), owner.bytes
    del owner
    gc.collect()
    source.clear()
