"""The test device, and other libraries' arrays on it. Use it only in an isolated test."""

import ctypes
import types

import harness
import numpy as np
import pytest
import rtorchptr as rp
import torch
from harness import gpu

PRIVATE_USE = 20
DLPACK_EXT_DEVICE = 12


def register():
    # This is how the stand-ins for the driver's calls are found.
    ctypes.CDLL(harness.harness.__file__, ctypes.RTLD_GLOBAL)
    harness.register_device()
    torch.utils.rename_privateuse1_backend("sim")
    torch._register_device_module("sim", types.ModuleType("sim"))


def stream(number=0, index=0):
    """Stream 0 is the default. CUDA gives 1 and 2 a meaning, so the others start at 3."""
    return torch.Stream(stream_id=number, device_index=index, device_type=PRIVATE_USE)


def handle(stream):
    return stream.device_index * 0x100 + stream.stream_id


def launch(*streams):
    for each in streams:
        gpu.launch(handle(each))


def complete(stream, count=None):
    gpu.complete(handle(stream), count)


def queued(stream):
    return gpu.queued(handle(stream))


class Memory:
    """Four floats of another library's. `array()` is their owner, and `frees` counts its end."""

    def __init__(self, on_free=gpu.free):
        self.bytes = np.arange(4, dtype=np.float32)
        self.address = self.bytes.ctypes.data
        self.frees, self.on_free = 0, on_free

    def array(self):
        def free(_):
            self.on_free()
            self.bytes[:] = -1
            self.frees += 1

        return self.bytes.view(type("Array", (np.ndarray,), {"__del__": free}))

    def tensor(self, index=0):
        return rp.wrap(Dlpack(self.array(), index))

    def assert_kept(self):
        """Checks that it is still waiting for the device, after some polls."""
        assert gpu.wait_for_queries(3)
        with pytest.raises(TimeoutError):
            rp.flush(timeout=0)
        assert self.frees == 0

    def assert_freed(self):
        rp.flush(timeout=20)
        assert self.frees == 1


class Dlpack:
    """Offers a numpy array as memory of the test device."""

    def __init__(self, array, index=0):
        self.array, self.index, self.streams = array, index, []

    def __dlpack_device__(self):
        return DLPACK_EXT_DEVICE, self.index

    def __dlpack__(self, *, stream=None, max_version=None, **_):
        self.streams.append(stream)
        capsule = self.array.__dlpack__(max_version=max_version)
        name, offset = (b"dltensor_versioned", 40) if max_version else (b"dltensor", 8)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        managed = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        (ctypes.c_int32 * 2).from_address(managed + offset)[:] = self.__dlpack_device__()
        return capsule


class CudaArray:
    """As `Dlpack`, through `__cuda_array_interface__`."""

    def __init__(self, array, index=0, **overrides):
        gpu.declare(array.ctypes.data, array.nbytes, index)
        self.array = array
        self.__cuda_array_interface__ = {**array.__array_interface__, **overrides}
