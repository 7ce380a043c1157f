"""Two users' extensions, each with its own copy of the crate, with and without our package."""

import importlib.util
import subprocess

import pytest
import torch
from support import run_python

pytestmark = pytest.mark.not_under_memcheck
needs_demo = pytest.mark.skipif(
    not importlib.util.find_spec("semantic_search"), reason="the demo has not been built"
)

TOGETHER = """
    import contextlib, pathlib, sys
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
    names = []
    for path in pathlib.Path("/proc/self/task").iterdir():
        # The sink's thread may be ending.
        with contextlib.suppress(OSError):
            names.append((path / "comm").read_text())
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


@needs_demo
@pytest.mark.parametrize(
    "order",
    [
        "harness, semantic_search._native, rtorchptr",
        "semantic_search._native, rtorchptr, harness",
        "rtorchptr, harness, semantic_search._native",
    ],
)
def test_they_respect_one_anothers_guards_in_any_order_of_import(order):
    run_python(f"""
        import {order}, pytest, torch
        t, index = torch.ones(3, 2), semantic_search._native.Index(2)
        with harness.write(t[2]):
            index.add(t[:2])
            for call in index.add, harness.write, lambda t: rtorchptr.StoragePtr(t).zero():
                with pytest.raises(BufferError, match="already borrowed"):
                    call(t)
        with pytest.raises(BufferError, match="already borrowed"):
            harness.write(t[0])
        del index
        harness.write(t)
    """)


def test_an_extension_works_alone_and_before_torch(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    done = run_python("""
        import sys
        sys.modules["rtorchptr"] = None
        import harness
        print(harness.owned([1.0, 2.0], None).mul_(2).tolist())
    """)
    assert done.stdout == "[2.0, 4.0]\n"


@needs_demo
def test_an_extension_loads_under_a_libtorch_that_lacks_nearly_everything(tmp_path):
    kept = """
        #include <exception>
        namespace c10 { struct DataPtr; void GetCPUAllocator() {} }
        namespace c10::impl { thread_local int raw_local_dispatch_key_set; }
        namespace at { void globalContext() {} }
        struct THManagedMapAllocator { static void fromDataPtr(const c10::DataPtr&); };
        void THManagedMapAllocator::fromDataPtr(const c10::DataPtr&) {}
        namespace torch { void translate_exception_to_python(const std::exception_ptr&) {} }
    """
    for name in "c10", "torch_cpu", "shm", "torch_python":
        library = f"lib{name}.so"
        command = "c++", "-xc++", "-", "-shared", "-fPIC", f"-Wl,-soname,{library}", "-o", library
        subprocess.run(command, input=kept, text=True, cwd=tmp_path, check=True)

    done = run_python(f"""
        import ctypes, glob, sys, types
        libraries = [ctypes.CDLL(path) for path in glob.glob({f"{tmp_path}/*.so"!r})]
        for version in "2.17.0", {torch.__version__!r}:
            sys.modules["torch"] = types.SimpleNamespace(__version__=version)
            try:
                import semantic_search._native
            except ImportError as error:
                print(error)
    """)
    later, disguised = done.stdout.splitlines()
    assert "but torch 2.17.0 is installed" in later and "--no-build-isolation" in later
    assert "but has loaded an older libtorch. Rebuild" in disguised
