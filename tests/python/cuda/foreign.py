"""Another library's arrays on a GPU, and ways to see whether they are freed too early."""

import ctypes
import functools
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import rtorchptr as rp
import torch
from driver import NON_BLOCKING, PORTABLE_AND_MAPPED, Gate, call, make
from rtorchptr.cuda._native import polling_rounds

N, REUSED, DLPACK_CUDA = 4096, 0xEE, 2


@functools.cache
def own_stream(device):
    return make(device, "cuStreamCreate", NON_BLOCKING)


class Memory:
    """`N` bytes from the library's pool, which uses them again as soon as their owner goes."""

    def __init__(self, device=0, *, pinned=False, value=1, on_free=None):
        self.device, self.pinned, self.on_free, self.frees = device, pinned, on_free, 0
        if pinned:
            self.address = make(device, "cuMemHostAlloc", N, PORTABLE_AND_MAPPED)
        else:
            self.address = make(device, "cuMemAlloc_v2", N)
        self.fill(value)

    def fill(self, value):
        call(self.device, "cuMemsetD8Async", self.address, value, N, own_stream(self.device))
        call(self.device, "cuStreamSynchronize", own_stream(self.device))

    def free(self):
        try:
            self.on_free() if self.on_free else self.fill(REUSED)
        finally:
            self.frees += 1

    def give_to_cuda(self):
        """For an `on_free` of a library that has no pool."""
        call(self.device, "cuMemFree_v2", self.address)

    def array(self, read_only=False):
        """Their owner. Unless they are pinned, numpy only carries the address."""
        interface = {"shape": (N,), "typestr": "|u1", "data": (self.address, read_only)}
        return np.asarray(Owner(self, interface | {"version": 3}))

    def producer(self):
        return self.array() if self.pinned else Dlpack(self.array(), self.device)

    def tensor(self):
        return rp.wrap(self.producer())

    def stock_tensor(self):
        return torch.from_dlpack(self.producer())

    def assert_kept(self):
        assert_a_release_waits()
        assert self.frees == 0

    def assert_freed(self):
        rp.flush(timeout=20)
        assert self.frees == 1


class Owner:
    def __init__(self, memory, interface):
        self.memory, self.__array_interface__ = memory, interface

    def __del__(self):
        self.memory.free()


class Dlpack:
    """Offers what a numpy array describes as memory on a GPU."""

    def __init__(self, array, device=0):
        self.array, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device

    def __dlpack__(self, *, stream=None, max_version=None, **_):
        self.streams.append(stream)
        capsule = self.array.__dlpack__(max_version=max_version)
        name, offset = (b"dltensor_versioned", 40) if max_version else (b"dltensor", 8)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        managed = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        (ctypes.c_int32 * 2).from_address(managed + offset)[:] = self.__dlpack_device__()
        return capsule


def cuda_array(array, **overrides):
    """As `Dlpack`, through `__cuda_array_interface__`."""
    interface = array.__array_interface__ | overrides
    return types.SimpleNamespace(array=array, __cuda_array_interface__=interface)


def over(data):
    """A tensor over the bytes of an `rp.DataPtr`."""
    nbytes, storage = data.nbytes, rp.StoragePtr.from_data_ptr(data)
    return rp.TensorPtr.from_storage(storage, torch.uint8, nbytes).tensor()


def scratch_for_a_capture():
    """Making it loads the kernel that fills it, and the one with which torch 2.11 starts a
    capture."""
    torch.ones(1, dtype=torch.int64, device="cuda")
    return torch.ones(4, device="cuda")


def give_a_release_its_chance():
    """Returns once each owner that waits for nothing has been dropped, however slow the machine."""
    # The first of these may have begun before the drop.
    enough = polling_rounds() + 3
    while rp.counters().pending_releases and polling_rounds() < enough:
        time.sleep(0.001)


def assert_a_release_waits():
    give_a_release_its_chance()
    assert rp.counters().pending_releases > 0


class LateRead:
    """A copy of a tensor of ones, which `stream` makes only when its result is asked for."""

    def __init__(self, tensor, stream):
        self.stream = stream
        place = {"pin_memory": True} if tensor.is_cuda else {"device": stream.device}
        self.copy = torch.empty(tensor.shape, dtype=tensor.dtype, **place)
        # An earlier owner may wait for the device, and would hold up the next behind the gate.
        give_a_release_its_chance()
        self.gate = Gate(stream)
        with torch.cuda.stream(stream):
            self.copy.copy_(tensor, non_blocking=True)

    def is_intact(self):
        give_a_release_its_chance()
        self.gate.open()
        torch.cuda.synchronize(self.stream.device)
        return bool((self.copy.cpu() == 1).all())


def is_freed_under_a_read(tensor_of, stream, record=lambda tensor, stream: None):
    """The control for `survives` with one of our tensors, whose release takes another thread."""
    memory = Memory()
    tensor = tensor_of(memory)
    read = LateRead(tensor, stream)
    record(tensor, stream)
    del tensor
    memory.assert_freed()
    return not read.is_intact()


def survives(make_tensor, stream, record=lambda tensor, stream: None):
    """Whether a tensor's memory outlasts a read that was queued on `stream` before its drop."""
    tensor = make_tensor()
    read = LateRead(tensor, stream)
    record(tensor, stream)
    del tensor
    return read.is_intact()


def on_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()
