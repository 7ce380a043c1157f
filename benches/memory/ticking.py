"""A process of a million objects.

To `pauses` it answers with the seconds that it has stood still since it was last asked, and to
`collect` with those of a collection.
"""

import gc
import select
import sys
import time

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(100)))
rows = [[] for _ in range(1_000_000 - len(gc.get_objects()))]
paused, last = 0.0, time.perf_counter()
while True:
    is_asked = select.select([sys.stdin], [], [], 0.001)[0]
    gap, last = time.perf_counter() - last, time.perf_counter()
    paused += gap if gap > 0.01 else 0
    if is_asked:
        if input() == "collect":
            gc.collect()
            paused = time.perf_counter() - last
        print(paused)
        paused, last = 0.0, time.perf_counter()
