"""Two users' extensions, each with its own copy of the crate, with and without our package."""

import importlib.util

import pytest
from support import run_python

pytestmark = pytest.mark.not_under_memcheck
needs_demo = pytest.mark.skipif(
    not importlib.util.find_spec("semantic_search"), reason="the demo has not been built"
)

TOGETHER = """
    import pathlib, sys
    {first}
    # Before torch, which each finds through its one line in build.rs.
    import harness, semantic_search._native as search

    index, sink = search.Index(2), harness.Sink()
    for _ in range(10):
        index.add(harness.owned([0.0, 1.0], None).view(1, 2))
        sink.send(harness.owned([1.0], None))
    assert index.search(harness.owned([0.0, 1.0], None), 1)[0][1] == 1
    {then}
    del index, sink
    harness.drop_while_holding_the_gil([harness.owned([1.0], None)])
    counters = search.counters()
    assert counters["owners_made"] >= 22 and counters["owners_released"] >= 12, counters
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    assert names.count("rtorchptr-free\\n") == 1, names
"""


@needs_demo
def test_two_extensions_and_the_package_share_one_thread_and_one_set_of_counters():
    then = """import rtorchptr as rp, torch
    before = rp.counters().owners_made
    index.add(rp.wrap(bytearray(8), dtype=torch.float32, shape=(1, 2)))
    assert rp.counters().owners_made == search.counters()["owners_made"] > before > 20"""
    run_python(TOGETHER.format(first="", then=then))


@needs_demo
def test_they_work_without_the_package():
    run_python(TOGETHER.format(first="sys.modules['rtorchptr'] = None", then=""))


def test_an_extension_works_alone_and_before_torch(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    done = run_python("""
        import sys
        sys.modules["rtorchptr"] = None
        import harness
        print(harness.owned([1.0, 2.0], None).mul_(2).tolist())
    """)
    assert done.stdout == "[2.0, 4.0]\n"
