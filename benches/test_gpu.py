"""On a GPU, beside stock torch. `make gpu-pack` has this, and it prints its figures."""

import contextlib
import mmap
import statistics
import time
from pathlib import Path

import pytest
import rtorchptr as rp
import torch

if torch.cuda.device_count() == 0:
    pytest.skip("there is no GPU", allow_module_level=True)

TURNS = 9
NBYTES = int(1.1 * 2**30)
PINNERS = {
    "ours": lambda: rp.cuda.pinned_empty(NBYTES, dtype=torch.uint8),
    "torch": lambda: torch.empty(NBYTES, dtype=torch.uint8, pin_memory=True),
}


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def seconds(work):
    start = time.perf_counter()
    result = work()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def report(what, unit, target, turns):
    ours, stock = (statistics.median(column) for column in zip(*turns, strict=True))
    ratio = statistics.median(a / b for a, b in turns)
    print(f"\n{what}: ours {ours:.2f} {unit}, torch {stock:.2f} {unit}, ours / torch {ratio:.3f}")
    print(f"  target: {target}")


def test_wrap_and_release():
    array, calls = pytest.importorskip("cupy").ones(256), 10_000

    def microseconds(wrap):
        def work():
            for _ in range(calls):
                wrap(array)
            rp.flush()

        return seconds(work)[0] / calls * 1e6

    turns = [(microseconds(rp.wrap), microseconds(torch.from_dlpack)) for _ in range(TURNS)]
    report("wrap and release", "us", "a ratio of at most 1", turns)
    assert rp.counters().pending_releases == 0


def test_pinning_and_copying():
    target = torch.empty(NBYTES, dtype=torch.uint8, device="cuda")

    def measure(pin):
        rp.flush()
        torch._C._host_emptyCache()
        before = resident()
        pinning, tensor = seconds(pin)
        assert tensor.is_pinned()
        grown = resident() - before
        copying = min(seconds(lambda: target.copy_(tensor, non_blocking=True))[0] for _ in range(5))
        return pinning * 1e3, grown / 2**30, NBYTES / copying / 1e9

    turns = [[measure(pin) for pin in PINNERS.values()] for _ in range(TURNS)]
    labels = [
        ("pin 1.1 GiB", "ms", "a ratio of at most 0.333"),
        ("resident", "GiB", "at most 1.12 GiB"),
        ("copy", "GB/s", "a ratio of at least 0.98"),
    ]
    for column, label in enumerate(labels):
        report(*label, [(ours[column], stock[column]) for ours, stock in turns])


def test_small_copies_and_their_checker():
    target, calls = torch.empty(1024, device="cuda"), 2000

    def microseconds(buffer, around=contextlib.nullcontext):
        def work():
            with around():
                for _ in range(calls):
                    target.copy_(buffer, non_blocking=True)

        return seconds(work)[0] / calls * 1e6

    ours, stock = rp.cuda.pinned_empty(1024), torch.empty(1024, pin_memory=True)
    turns = [(microseconds(ours), microseconds(stock)) for _ in range(TURNS)]
    report("a non_blocking copy of 4 KiB", "us", "none", turns)
    turns = [(microseconds(stock, rp.cuda.check_copies), microseconds(stock)) for _ in range(TURNS)]
    report("the same under check_copies", "us", "none", turns)
