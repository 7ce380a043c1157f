"""CUDA's driver, as another library in the process would use it."""

import ctypes
import faulthandler
import functools
import itertools
import os
import sys
import threading
import time
from ctypes import byref, c_int, c_size_t, c_uint32, c_void_p
from typing import ClassVar

NON_BLOCKING, PORTABLE_AND_MAPPED, WAIT_UNTIL_EQUAL = 1, 3, 1
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
LEGACY, PER_THREAD = 1, 2


@functools.cache
def library():
    loaded = ctypes.CDLL("libcuda.so.1")
    assert loaded.cuInit(0) == 0
    return loaded


@functools.cache
def context(device):
    found = c_void_p()
    assert library().cuDevicePrimaryCtxRetain(byref(found), device) == 0
    return found


def status(device, name, *arguments):
    """Makes a call in the context of `device`, and leaves the thread's own as it was."""
    arguments = [c_size_t(it) if isinstance(it, int) else it for it in arguments]
    assert library().cuCtxPushCurrent_v2(context(device)) == 0
    try:
        return getattr(library(), name)(*arguments)
    finally:
        library().cuCtxPopCurrent_v2(byref(c_void_p()))


def call(device, name, *arguments):
    code = status(device, name, *arguments)
    assert code == 0, f"{name} gave CUDA error {code}"


def make(device, name, *arguments):
    """Makes a call whose first parameter is for a handle or an address, and returns that."""
    result = c_void_p()
    call(device, name, byref(result), *arguments)
    return result.value


def has_context(device):
    active = c_int()
    assert library().cuDevicePrimaryCtxGetState(device, byref(c_uint32()), byref(active)) == 0
    return bool(active.value)


def set_capture_mode(mode):
    call(0, "cuThreadExchangeStreamCaptureMode", byref(c_int(mode)))


class Gate:
    """Holds up what is queued on a stream after it, until it is opened or its `with` ends.

    A kernel's first launch waits for every stream, so launch each once before shutting one.
    """

    WORDS = 1024
    # The seconds after which one that is still shut fails the test.
    PATIENCE = 30
    numbers = itertools.count(1)
    deadlines: ClassVar = {}

    @classmethod
    @functools.cache
    def start_watchdog(cls):
        def watch():
            while time.monotonic() < min(list(cls.deadlines.values()), default=float("inf")):
                time.sleep(0.1)
            print("A Gate has stayed shut, so something is waiting behind it:", file=sys.stderr)
            faulthandler.dump_traceback()
            # The driver may not let a process end while its streams wait.
            for gate in list(cls.deadlines):
                gate.open()
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()

    @classmethod
    @functools.cache
    def words(cls, device):
        start = make(device, "cuMemHostAlloc", 4 * cls.WORDS, PORTABLE_AND_MAPPED)
        ctypes.memset(start, 0, 4 * cls.WORDS)
        return start

    def __init__(self, stream):
        device, self.number = stream.device_index, next(self.numbers)
        self.word = c_uint32.from_address(self.words(device) + self.number % self.WORDS * 4)
        waiting = stream.cuda_stream, byref(self.word), self.number, WAIT_UNTIL_EQUAL
        call(device, "cuStreamWaitValue32_v2", *waiting)
        self.deadlines[self] = time.monotonic() + self.PATIENCE
        self.start_watchdog()

    def open(self):
        self.word.value = self.number
        self.deadlines.pop(self, None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()
