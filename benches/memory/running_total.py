"""The README's mistake. It prints the seconds from its first step until Python starts to exit."""

import atexit
import time

import torch

model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.GELU(), torch.nn.Linear(128, 10))
start, total = time.perf_counter(), 0
atexit.register(lambda: print(time.perf_counter() - start))
for _ in range(5000):
    loss = model(torch.rand(128, 64)).square().mean()
    total += loss
