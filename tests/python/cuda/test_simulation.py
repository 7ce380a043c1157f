"""The rules of CUDA that the other tests lean on. On a GPU, these check the simulation's model."""

import ctypes
import importlib
import os
import types
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
import rtorchptr as rp
import torch
from driver import (
    GLOBAL,
    LEGACY,
    PER_THREAD,
    RELAXED,
    THREAD_LOCAL,
    Gate,
    call,
    has_context,
    set_capture_mode,
    status,
)
from foreign import Memory, N, on_a_new_thread
from gpu import on_gpu, on_the_simulation, on_two_gpus
from rtorchptr_command import doctor
from support import run_python

UNSUPPORTED, INVALIDATED, IMPLICIT = 900, 901, 906


def is_held_up(stream):
    return not stream.record_event().query()


@on_gpu
def test_the_legacy_stream_waits_for_each_threads_own_and_for_no_other_of_torchs():
    legacy, own, side = (
        torch.cuda.default_stream(),
        torch.cuda.ExternalStream(2),
        torch.cuda.Stream(),
    )
    with Gate(side):
        assert is_held_up(side)
        legacy.synchronize()
    with on_a_new_thread(lambda: Gate(own)):
        own.synchronize()
        assert is_held_up(legacy) and is_held_up(own)
        side.synchronize()
    torch.cuda.synchronize()


@on_gpu
def test_an_unsafe_call_breaks_a_capture_only_in_the_global_mode():
    def allocate(mode):
        set_capture_mode(mode)
        return status(0, "cuMemAlloc_v2", ctypes.byref(ctypes.c_void_p()), N)

    def end(stream):
        return status(0, "cuStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p()))

    side = torch.cuda.Stream().cuda_stream
    for captures, calls, expected in [
        (GLOBAL, GLOBAL, (UNSUPPORTED, INVALIDATED)),
        (GLOBAL, RELAXED, (0, 0)),
        (THREAD_LOCAL, GLOBAL, (0, 0)),
    ]:
        call(0, "cuStreamBeginCapture_v2", side, captures)
        assert (on_a_new_thread(lambda: allocate(calls)), end(side)) == expected  # noqa: B023

    call(0, "cuStreamBeginCapture_v2", PER_THREAD, GLOBAL)
    assert status(0, "cuStreamIsCapturing", LEGACY, ctypes.byref(ctypes.c_int())) == IMPLICIT
    assert end(PER_THREAD) == 0


@on_two_gpus
def test_the_runtime_makes_a_context_on_the_first_gpu_for_a_new_thread():
    torch.cuda.set_device(1)
    torch.empty(1, device="cuda")
    assert (has_context(0), has_context(1)) == (False, True)
    on_a_new_thread(lambda: torch.cuda.cudart().cudaMemGetInfo(0))
    assert has_context(0)


@on_the_simulation
def test_memory_that_is_used_after_it_is_freed_ends_all_work():
    stream, side, memory = torch.cuda.Stream(), torch.cuda.Stream(), Memory()
    with Gate(side):
        call(0, "cuMemsetD8Async", memory.address, 0, N, side.cuda_stream)
        call(0, "cuMemFreeAsync", memory.address, stream.cuda_stream)
    with pytest.raises(RuntimeError, match="illegal memory access"):
        stream.synchronize()


@on_the_simulation
def test_the_host_cannot_touch_device_memory_and_no_kernel_is_passed_over():
    tensor = torch.ones(4, device="cuda")
    with pytest.raises(OSError, match="Bad address"):
        os.write(os.pipe()[1], (ctypes.c_char * 4).from_address(tensor.data_ptr()))
    with pytest.raises(RuntimeError, match="no kernel image"):
        tensor.sin()


@on_the_simulation
def test_a_kernels_first_launch_waits_for_every_stream():
    tensor, side = torch.empty(4, dtype=torch.int16, device="cuda"), torch.cuda.Stream()
    with ThreadPoolExecutor(1) as pool, Gate(side):
        assert not wait([pool.submit(tensor.fill_, 1)], timeout=0.2).done
    with Gate(side):
        tensor.fill_(2)


@on_gpu
def test_a_gate_that_stays_shut_fails_its_test():
    code = """
        import torch
        from driver import Gate
        Gate.PATIENCE = 0.1
        Gate(torch.cuda.current_stream()), torch.cuda.synchronize()
    """
    done = run_python(code, check=False)
    assert done.returncode == 1 and "A Gate has stayed shut" in done.stderr


@on_gpu
def test_the_doctor_passes_and_can_fail():
    assert doctor.try_gpu() == 0
    rp.StoragePtr = lambda it: types.SimpleNamespace(fill=it.fill_)
    with pytest.raises(RuntimeError, match="did not wait"):
        importlib.import_module("rtorchptr_command.gpu").pinned_copies()
