"""Snapshots and tracking: against the collector, against stock torch, and as the work grows."""

import gc
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from gpu import simulation
from rtorchptr.memory._attach.inject import inject
from rtorchptr.memory._attach.processes import describe

pytestmark = pytest.mark.timeout(900)
TURNS = 9


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def ratio(ours, peer, turns=TURNS):
    """Each gives its own time."""
    pairs = [(ours(), peer()) for _ in range(turns)]
    times = map(statistics.median, zip(*pairs, strict=True))
    return "{:.3g} against {:.3g}, or {:.2f} times".format(
        *times, statistics.median(a / b for a, b in pairs)
    )


def test_with_transformers_loaded(note):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_embd=96))
    calls = {
        "snapshot": rp.memory.snapshot,
        "holders of a model": lambda: rp.memory.holders(model),
        "holders of a tensor": lambda: rp.memory.holders(model.lm_head.weight),
    }
    for name, call in calls.items():
        times = ratio(lambda call=call: seconds(call), lambda: seconds(gc.collect))
        note(f"{name}, against gc.collect() on {len(gc.get_objects()):,} objects: {times}")


def graph(count):
    weights, total = torch.ones(4, requires_grad=True), 0
    for _ in range(count // 3):
        total = total + weights.exp().sum()
    return total


HEAPS = {
    "objects": lambda count: [[[]] for _ in range(count * 2)],
    "tensors": lambda count: [{"x": torch.ones(1)} for _ in range(count)],
    "nodes": graph,
}


@pytest.mark.parametrize("name", HEAPS)
def test_ten_times_the_heap(note, name):
    def added(count):
        gc.collect()
        before = min(seconds(rp.memory.snapshot) for _ in range(3))
        _kept = HEAPS[name](count)
        return seconds(rp.memory.snapshot) - before

    note(
        f"what ten times the {name} add to a snapshot: "
        + ratio(lambda: added(400_000), lambda: added(40_000), 5)
    )


def test_ten_times_the_lines(note):
    def tracked(count):
        code = compile("torch.empty(1)\n" * count, "long.py", "exec")
        with rp.memory.track():
            return seconds(lambda: exec(code))

    note(f"tracking ten times the lines: {ratio(lambda: tracked(30_000), lambda: tracked(3000))}")


def printed(*command, **variables):
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | variables)
    return [float(it) for it in done.stdout.split()]


def test_the_readmes_mistake(note):
    """From the script's first step to the end of the process's report."""
    script = Path(__file__).parent / "memory/running_total.py"
    tracked, stock = (
        (lambda: printed("rtorchptr", "run", script)[0]),
        (lambda: printed(sys.executable, script)[0]),
    )
    note(f"rtorchptr run on a running total: {ratio(tracked, stock, 5)}")


def test_an_allocation_on_the_simulation(note):
    script = Path(__file__).parent / "memory/device_allocations.py"
    found = {"stock": [], "tracked": [], "history": []}
    for _ in range(5):
        for mode, turns in found.items():
            turns.append(printed(sys.executable, script, mode, LD_PRELOAD=simulation()))
    for mode, turns in found.items():
        nanoseconds, growth = map(statistics.median, zip(*turns, strict=True))
        note(f"a GPU allocation, {mode}: {nanoseconds:.0f} ns, growing {growth / 1024:.0f} KiB")


def test_why_on_a_million_objects(note, tmp_path):
    (nothing := tmp_path / "nothing.py").write_text("pass")
    script = Path(__file__).parent / "memory/ticking.py"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", script], **pipes) as process:

        def ask(word):
            print(word, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        ask("pauses")
        turns = []
        for _ in range(TURNS):
            inject(describe(process.pid, is_first=True), nothing, str(nothing))
            attach = ask("pauses")
            subprocess.run(["rtorchptr", "why", str(process.pid)], check=True, capture_output=True)
            turns.append([attach, ask("pauses") - attach, ask("collect")])
        process.kill()
    attaching, walking, collecting = map(statistics.median, zip(*turns, strict=True))
    times = statistics.median(walk / collect for _, walk, collect in turns)
    note(f"why: attaching pauses a process for {attaching:.3f} s")
    note(
        f"its snapshot for {walking:.3f} s, or {times:.2f} times gc.collect()'s {collecting:.3f} s"
    )


def test_a_forked_child(note):
    script = Path(__file__).parent / "memory/children.py"
    times = ratio(
        lambda: printed("rtorchptr", "run", script)[0],
        lambda: printed(sys.executable, script)[0],
        5,
    )
    note(f"a child that ends with 4 MiB of tensors, under rtorchptr run: {times}")
