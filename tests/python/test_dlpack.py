import ctypes
import weakref

import numpy as np
import pytest
import rtorchptr as rp
import torch
from support import data_address


class Versioned:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Unversioned(Versioned):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def capsule(array):
    return array.__dlpack__(max_version=(1, 0))


@pytest.mark.parametrize("lend", [Versioned, Unversioned, capsule, np.ndarray.__dlpack__])
def test_the_producer_is_shared_and_then_released(lend):
    source = np.arange(12, dtype=np.int16).reshape(3, 4)[1:, ::2]
    alive = weakref.ref(source)
    tensor = rp.wrap(lend(source), writable=True)
    assert tensor.tolist() == source.tolist() and tensor.data_ptr() == source.ctypes.data
    del source
    assert alive() is not None
    del tensor
    assert alive() is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.float8_e5m2, torch.cfloat])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_dtypes_and_shapes_come_through(dtype, shape):
    tensor = rp.wrap(Versioned(torch.ones(shape).to(dtype)))
    assert (tensor.dtype, tensor.shape) == (dtype, shape)


def test_the_read_only_flag_is_honoured():
    source = np.zeros(3)
    source.flags.writeable = False
    with pytest.raises(BufferError, match="read-only"):
        rp.wrap(Versioned(source), writable=True)
    tensor = rp.wrap(Versioned(source))
    assert data_address(tensor) == source.ctypes.data
    assert tensor.add_(1).sum() == 3 and source.sum() == 0


def test_a_capsule_can_be_used_once():
    once = capsule(np.zeros(3))
    rp.wrap(once)
    with pytest.raises(ValueError, match="used already"):
        rp.wrap(once)


def test_negative_strides_are_refused():
    with pytest.raises(ValueError, match="negative"):
        rp.wrap(Versioned(np.zeros(3)[::-1]))


@pytest.mark.parametrize(
    ("field", "value", "error", "cause"),
    [
        (0, 2, TypeError, "version 2"),
        (24, 2, BufferError, "gave a copy"),
        (40, 7, BufferError, "not in host memory"),
        (52, 99, TypeError, "cannot take"),
    ],
)
def test_a_tensor_that_is_refused_is_left_for_its_capsule_to_free(field, value, error, cause):
    source = np.zeros(3)
    alive, refused = weakref.ref(source), capsule(source)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    ctypes.c_uint8.from_address(pointer_of(refused, b"dltensor_versioned") + field).value = value
    with pytest.raises(error, match=cause):
        rp.wrap(refused)
    del source, refused
    assert alive() is None
