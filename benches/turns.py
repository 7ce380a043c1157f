"""Races between processes. Contenders take turns, and give the seconds that they took."""

import mmap
import statistics
import time

import numpy as np

TURNS = 9


def touch(array):
    return int(array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum())


def timed(work):
    def run():
        begun = time.perf_counter()
        work()
        return time.perf_counter() - begun

    return run


def race(title, contenders, repeats, warm_ups=1, peer="torch.multiprocessing"):
    """Each contender gives the seconds that it took once. A turn is the mean of `repeats`."""
    turns = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name, once in contenders.items():
            # Pages that were idle during the others' turns may have gone back to the system.
            for _ in range(warm_ups):
                once()
            turns[name].append(statistics.mean(once() for _ in range(repeats)))
    lines = [f"{title:<50}{'us':>10}{'a second':>10}  {peer} / this"]
    for name, times in turns.items():
        ratio = statistics.median(a / b for a, b in zip(turns[peer], times, strict=True))
        seconds = statistics.median(times)
        lines.append(f"  {name:<48}{seconds * 1e6:>10.2f}{1 / seconds:>10.0f}{ratio:>10.2f}")
    return "\n".join(lines)
