"""Running a test on a GPU: a real one if there is any, and otherwise `tests/cuda-runtime`."""

import ctypes
import fcntl
import functools
import hashlib
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from driver import call
from support import isolated

ROOT = Path(__file__).parents[3]
SOURCE = ROOT / "tests/cuda-runtime"
HEADERS = Path(torch.__file__).parents[1] / "nvidia/cu13/include"

each_allocator = pytest.mark.parametrize("allocator", ["native", "cudaMallocAsync", "pluggable"])


@functools.cache
def simulation():
    """Builds it, once for each state of its source."""
    if not HEADERS.is_dir() or not shutil.which("c++"):
        pytest.skip("the simulation needs a CUDA 13 build of torch, and a C++ compiler")
    files = sorted(path for path in SOURCE.rglob("*") if path.is_file())
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, [*files, HEADERS / "cuda.h"])))
    library = ROOT / "target/cuda-runtime" / digest.hexdigest()[:16] / "libcuda.so.1"
    library.parent.mkdir(parents=True, exist_ok=True)
    with open(library.with_name("lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            options = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
            options += ["-Wl,-soname,libcuda.so.1", "-I", SOURCE, "-isystem", HEADERS]
            partial = library.with_name("partial")
            subprocess.run(["c++", *options, *SOURCE.glob("*.cc"), "-o", partial], check=True)
            partial.rename(library)
    return str(library)


def gpu_variables(count, simulated=False, allocator=None, **_):
    """What the environment of a process with so many GPUs needs."""
    variables = {"CUDA_MODULE_LOADING": "LAZY"}
    if allocator == "cudaMallocAsync":
        variables["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
    if simulated or torch.cuda.device_count() == 0:
        return variables | {"LD_PRELOAD": simulation()}
    if torch.cuda.device_count() < count:
        pytest.skip(f"it needs {count} GPUs")
    # Streams that share a connection would also wait for each other's gates.
    return variables | {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}


def on_gpus(count, simulated=False):
    """As `isolated`, in a process that has so many GPUs. CUDA has not started there yet."""
    return functools.partial(
        isolated, environment=functools.partial(gpu_variables, count, simulated)
    )


on_gpu, on_two_gpus, on_the_simulation = on_gpus(1), on_gpus(2), on_gpus(2, simulated=True)


def use(allocator):
    """Call it first in a test that takes `allocator`. Returns the pluggable one's live blocks."""
    live = set()

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def allocate(nbytes, device, stream):
        address = ctypes.c_void_p()
        call(device, "cuMemAllocAsync", ctypes.byref(address), max(nbytes, 1), stream)
        live.add(address.value)
        return address.value

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def free(address, _, device, stream):
        live.remove(address)
        call(device, "cuMemFreeAsync", address, stream)

    if allocator == "pluggable":
        use.callbacks = allocate, free
        addresses = [ctypes.cast(it, ctypes.c_void_p).value for it in use.callbacks]
        plugged = torch.cuda.memory._CUDAAllocator(torch._C._cuda_customAllocator(*addresses))
        torch.cuda.memory.change_current_allocator(plugged)
    assert torch.cuda.get_allocator_backend() == allocator
    return live
