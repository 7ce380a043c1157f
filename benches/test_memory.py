"""The allocator beside stock torch and its peers, each in a process of its own.

The processes take turns a step at a time, so noise falls on all alike. The preloaded peers are
Debian's libtcmalloc-minimal4 and libjemalloc2.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing
from ctypes.util import find_library
from pathlib import Path
from statistics import median

import pytest

NO_DECAY = "dirty_decay_ms:-1,muzzy_decay_ms:-1"
# The mode of `workloads.py`, and its environment.
CONTENDERS = {
    "stock": ("stock", {}),
    "rtorchptr": ("installed", {}),
    "track()": ("tracked", {}),
    "memray": ("memray", {}),
    "torch.profiler": ("profiler", {}),
    "THP_MEM_ALLOC_ENABLE=1": ("stock", {"THP_MEM_ALLOC_ENABLE": "1"}),
    "tcmalloc": ("stock", {"LD_PRELOAD": find_library("tcmalloc_minimal")}),
    "jemalloc": ("stock", {"LD_PRELOAD": find_library("jemalloc"), "MALLOC_CONF": NO_DECAY}),
}
PRELOADED = ["tcmalloc", "jemalloc"]
ALLOCATORS = ["stock", "rtorchptr", "THP_MEM_ALLOC_ENABLE=1", *PRELOADED]
WARM_UP = 2

pytestmark = pytest.mark.timeout(900)


class Contender:
    def __init__(self, workload, name):
        mode, variables = CONTENDERS[name]
        assert all(variables.values()), f"{name} is not installed"
        script = Path(__file__).parent / "memory/workloads.py"
        self.process = subprocess.Popen(
            [sys.executable, script, workload, mode],
            stdout=subprocess.PIPE,
            env=os.environ | variables,
        )
        self.steps = []

    def step(self):
        if self.steps:
            self.process.send_signal(signal.SIGCONT)
        self.steps.append(json.loads(self.process.stdout.readline()))
        os.waitpid(self.process.pid, os.WUNTRACED)

    def figures(self, name):
        return [step[name] for step in self.steps[WARM_UP:]]

    def time_over(self, other):
        pairs = zip(self.figures("seconds"), other.figures("seconds"), strict=True)
        return median(ours / theirs for ours, theirs in pairs)

    @property
    def peak(self):
        return self.steps[-1]["peak"]

    def close(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def compare(note):
    def compare(workload, turns, names=ALLOCATORS):
        with ExitStack() as stack:
            runs = {name: stack.enter_context(closing(Contender(workload, name))) for name in names}
            for turn in range(WARM_UP + turns):
                for name in names[:: -1 if turn % 2 else 1]:
                    runs[name].step()
        stock = runs["stock"]
        rows = [f"{workload:<28}{'ms':>9}{'speed / stock':>15}{'faults':>9}{'peak / stock':>14}"]
        for name, run in runs.items():
            rows += [
                f"  {name:<26}{median(run.figures('seconds')) * 1e3:>9.1f}"
                f"{stock.time_over(run):>15.3f}{median(run.figures('faults')):>9.0f}"
                f"{run.peak / stock.peak:>14.3f}"
            ]
        note("\n".join(rows))
        assert runs[names[1]].figures("digest") == stock.figures("digest")
        return runs

    return compare


# MiniLM is to be no slower, which allows for the noise between two equal contenders.
@pytest.mark.parametrize(
    ("workload", "turns", "speedup"),
    [("resnet", 10, 1.5), ("normalise", 30, 4), ("minilm", 40, 0.97)],
)
def test_large_tensors(compare, note, workload, turns, speedup):
    runs = compare(workload, turns)
    ours, stock = runs["rtorchptr"], runs["stock"]
    against_best = max(ours.time_over(runs[name]) for name in PRELOADED)
    note(f"{workload}: {against_best:.3f} times the time of the best preloaded allocator")
    assert stock.time_over(ours) >= speedup
    assert ours.peak <= 1.10 * stock.peak
    assert against_best <= 1.05


def test_small_tensors(compare):
    # Two threads mostly wait for the GIL, and equal contenders differ by a tenth.
    compare("small_on_two_threads", 200)
    runs = compare("small", 300)
    assert runs["rtorchptr"].time_over(runs["stock"]) <= 1.03


@pytest.mark.parametrize(("workload", "turns"), [("train", 100), ("generate", 100), ("resnet", 8)])
def test_tracking(compare, note, workload, turns):
    runs = compare(workload, turns, ["stock", "track()", "rtorchptr", "memray", "torch.profiler"])
    alone = runs["track()"].time_over(runs["rtorchptr"])
    note(f"{workload}: track() takes {alone:.3f} times as long as the allocator alone")
    for name, run in runs.items():
        growth = run.peak - run.steps[turns // 2]["peak"]
        note(f"  {name} grew by {growth >> 10} KiB in the second half")


@pytest.mark.parametrize("workload", ["resnet", "normalise", "minilm"])
def test_ten_times_the_iterations_leave_the_peak(note, workload):
    with closing(Contender(workload, "rtorchptr")) as run:
        for _ in range(40):
            run.step()
    early, late = run.steps[3]["peak"], run.peak
    note(f"{workload}: peak {early / 2**20:.0f} MiB after 4 steps, {late / 2**20:.0f} MiB after 40")
    assert late <= 1.01 * early
