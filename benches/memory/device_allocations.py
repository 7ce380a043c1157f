"""python device_allocations.py stock|tracked|history

It prints the nanoseconds that a tensor takes to make and free, and how much the process grew.
"""

import contextlib
import sys
import timeit

import rtorchptr as rp
import torch

CALLS = 50_000

torch.cuda.init()
if sys.argv[1] == "history":
    torch.cuda.memory._record_memory_history(stacks="python")
with rp.memory.track() if sys.argv[1] == "tracked" else contextlib.nullcontext():
    timer = timeit.Timer(lambda: torch.empty(256, device=0))
    timer.timeit(CALLS)
    before = rp.memory.stats().resident_bytes
    best = min(timer.repeat(5, CALLS))
    print(best / CALLS * 1e9, rp.memory.stats().resident_bytes - before)
