"""Prints each comparison as a ratio. The contenders take turns, so noise falls on all alike."""

import statistics
import timeit
from collections import defaultdict

import pytest
import torch

TURNS = 15
CALLS = 20_000
# Nanoseconds a call: by comparison, by contender, by turn.
TIMES = defaultdict(lambda: defaultdict(list))
NOTES = []


def pytest_generate_tests(metafunc):
    if marker := metafunc.definition.get_closest_marker("contenders"):
        turns = [(turn, name) for turn in range(TURNS) for name in marker.args]
        metafunc.parametrize("contender", [name for _, name in turns])


def pytest_configure(config):
    config.addinivalue_line("markers", "contenders(ours, *peers): statements to time by turns")
    config.option.benchmark_quiet = True


@pytest.fixture
def race(benchmark, request):
    def race(statement, calls=CALLS, setup="pass", label=None, case="", **names):
        """`setup` runs before each round, and is not timed. Each `case` is compared apart."""
        timer, times = timeit.Timer(statement, setup, globals=names), []
        benchmark.pedantic(lambda: times.append(timer.timeit(calls)), rounds=5, warmup_rounds=1)
        comparison = request.node.originalname.removeprefix("test_").replace("_", " ")
        TIMES[f"{comparison} {case}"][label or statement].append(
            statistics.median(times[1:]) / calls * 1e9
        )
        # The fixture outlives the test, and guards that it kept would slow the later ones.
        names.clear()

    return race


@pytest.fixture
def note():
    return NOTES.append


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    write = terminalreporter.write_line
    for comparison, contenders in TIMES.items():
        write(f"\n{comparison:<60}{'ns':>10}{'first / this':>14}")
        ours = next(iter(contenders.values()))
        for statement, times in contenders.items():
            ratio = statistics.median(a / b for a, b in zip(ours, times, strict=True))
            write(f"  {statement:<58}{statistics.median(times):>10.0f}{ratio:>14.3f}")
    for line in NOTES:
        write(f"\n{line}")


@pytest.fixture
def one_thread():
    """So that each process has a core, and no contender is slowed by OpenMP's spinning."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
