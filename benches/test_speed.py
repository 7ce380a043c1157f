"""Each statement includes freeing its result. The first of each group is ours."""

import mmap
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import rtorchptr as rp
import torch

TVM_SOURCE = """
int64_t numel(tvm::ffi::TensorView a, tvm::ffi::TensorView b, tvm::ffi::TensorView c) {
  return a.numel() + b.numel() + c.numel();
}
"""


@pytest.fixture(scope="module")
def functions():
    import probe
    from tvm_ffi.cpp import load_inline

    tvm = load_inline("peer", cpp_sources=TVM_SOURCE, functions="numel")
    yield {**vars(probe), "tvm_ffi": tvm.numel}


@pytest.mark.contenders(
    "ours(a, b, c)", "empty(a, b, c)", "tvm_ffi(a, b, c)", "tch(a, b, c)", "ours_sizes(a, b, c)"
)
def test_a_function_of_three_tensors(race, contender, functions):
    names = {**functions, "a": torch.ones(2), "b": torch.ones(3), "c": torch.ones(4)}
    assert eval(contender, names) == (0 if contender.startswith("empty") else 9)
    race(contender, **names)


@pytest.mark.contenders("rp.wrap(array)", "torch.from_numpy(array)")
def test_from_numpy(race, contender):
    race(contender, rp=rp, torch=torch, array=np.zeros(256, np.float32))


@pytest.mark.contenders("rp.wrap(data, dtype=f32)", "torch.frombuffer(data, dtype=f32)")
def test_from_a_bytearray(race, contender):
    race(contender, rp=rp, torch=torch, data=bytearray(1024), f32=torch.float32)


@pytest.mark.contenders("rp.wrap(flipped, copy=None)", "torch.from_numpy(flipped.copy())")
@pytest.mark.parametrize("side", [32, 1080])
def test_a_copy_with_its_channels_reversed(race, contender, side):
    flipped = np.zeros((side, side, 3), np.uint8)[..., ::-1]
    race(contender, 3_000_000 // side**2, case=side, rp=rp, torch=torch, flipped=flipped)


@pytest.mark.filterwarnings("ignore:The given NumPy array")
@pytest.mark.contenders("rp.wrap(series)", "torch.from_numpy(series.to_numpy())")
def test_from_pandas(race, contender):
    race(contender, 5000, rp=rp, torch=torch, series=pd.Series(np.zeros(256)))


@pytest.mark.filterwarnings("ignore:The given NumPy array")
@pytest.mark.contenders(
    "rp.wrap(array)", "torch.from_dlpack(array)", "torch.from_numpy(array.to_numpy())"
)
def test_from_arrow(race, contender):
    race(contender, 5000, rp=rp, torch=torch, array=pa.array(np.zeros(256)))


@pytest.mark.contenders("rp.to_numpy(t)", "t.numpy()")
def test_to_numpy(race, contender):
    race(contender, rp=rp, t=torch.zeros(256))


@pytest.mark.contenders("rp.to_numpy(torch.empty(256))", "torch.empty(256).numpy()")
def test_to_numpy_of_a_new_tensor(race, contender):
    race(contender, rp=rp, torch=torch)


@pytest.mark.contenders("rp.to_numpy(rp.wrap(gib))", "rp.to_numpy(rp.wrap(kib))")
def test_there_and_back_by_size(race, contender):
    race(contender, rp=rp, gib=mmap.mmap(-1, 1 << 30), kib=mmap.mmap(-1, 1 << 10))


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def test_resident_memory(note):
    def cycle(times):
        for _ in range(times):
            rp.to_numpy(rp.wrap(np.empty(256)))
            rp.TensorPtr(rp.wrap(bytes(1024), dtype=torch.float32)).weak()

    cycle(10_000)
    before, made = resident(), rp.counters().owners_made
    cycle(500_000)
    counters = rp.counters()
    assert counters.owners_made == counters.owners_released
    wraps = counters.owners_made - made
    note(f"{wraps:,} wraps and releases: resident memory {(resident() - before) / 1024:+.0f} KiB")


def test_import_time(note):
    code = """if True:
        from time import perf_counter as now
        start = now(); import torch; middle = now(); import rtorchptr
        print(middle - start, now() - middle)"""
    runs = [subprocess.check_output([sys.executable, "-c", code]).split() for _ in range(9)]
    first, ours = (statistics.median(map(float, times)) * 1e3 for times in zip(*runs, strict=True))
    note(f"import torch takes {first:.0f} ms, and import rtorchptr then takes {ours:.1f} ms")
