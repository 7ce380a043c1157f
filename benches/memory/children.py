"""Prints the seconds that a forked child takes."""

import os
import time

import torch

start = time.perf_counter()
for _ in range(10):
    if not (pid := os.fork()):
        kept = torch.empty(1 << 20)
        os._exit(0)
    os.waitpid(pid, 0)
print((time.perf_counter() - start) / 10)
