"""Several users' extensions in one process: linked ones, each with its own copy of the crate, and
ones that call the package's table."""

import importlib.util
import itertools
import shutil
import subprocess

import harness
import pytest
import rtorchptr as rp
import torch
from support import run_python

pytestmark = pytest.mark.not_under_memcheck
needs_demo = pytest.mark.skipif(
    not importlib.util.find_spec("semantic_search"), reason="the demo has not been built"
)


@pytest.fixture
def import_twin(tmp_path):
    """Code that imports a second linked extension, as `twin`."""
    copy = shutil.copy(harness.harness.__file__, tmp_path)
    spec = f"util.spec_from_file_location('harness', {copy!r})"
    load = f"twin = util.module_from_spec(spec := {spec}); spec.loader.exec_module(twin)"
    return f"import importlib.util as util; {load}"


@pytest.mark.parametrize("with_package", [True, False])
def test_linked_extensions_share_one_thread_counters_and_borrows(import_twin, with_package):
    run_python(f"""
        import pathlib, sys, pytest
        if not {with_package}:
            sys.modules["rtorchptr"] = None
        # Before torch, which each finds through its one line in build.rs.
        import harness
        {import_twin}
        kept = [harness.owned([1.0]), twin.owned([2.0])]
        if {with_package}:
            import rtorchptr
            kept.append(rtorchptr.wrap(bytearray(1)))
        for each in harness, twin:
            each.drop_while_holding_the_gil([harness.owned([1.0]), twin.owned([1.0])])
        assert harness.live_owners() == twin.live_owners() == len(kept)
        with harness.read(kept[1]), pytest.raises(BufferError, match="already borrowed"):
            twin.write(kept[1])
        names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
        assert names.count("rtorchptr-free\\n") == 1, names
    """)


NAMES = "harness as linked", "ext_harness as old", "semantic_search._native as new"


@needs_demo
@pytest.mark.parametrize("order", list(itertools.permutations(NAMES))[::2])
def test_both_crates_and_two_versions_of_pyo3_share_tensors_and_borrows(order):
    run_python(f"""
        import {", ".join(order)}, pytest
        t, index = old.owned([1.0] * 6, None, [3, 2]), new.Index(2)
        borrowed = lambda: pytest.raises(BufferError, match="already borrowed")
        for first, second in (linked, old), (old, linked):
            with first.write(t[2]):
                index.add(t[:2])
                for call in index.add, second.read:
                    with borrowed():
                        call(t)
            with borrowed():
                second.write(t[0])
        assert index.search(linked.owned([1.0, 2.0]), 1) == [(0, 3.0)]
        del index
        linked.write(t).close(), old.write(t).close()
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


def test_the_linked_crate_loads_under_a_libtorch_that_lacks_nearly_everything(tmp_path):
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
        import ctypes, glob, importlib.util as util, sys, types
        libraries = [ctypes.CDLL(path) for path in glob.glob({f"{tmp_path}/*.so"!r})]
        for version in "2.17.0", {torch.__version__!r}:
            sys.modules["torch"] = types.SimpleNamespace(__version__=version)
            try:
                spec = util.spec_from_file_location("_native", {rp._native.__file__!r})
                spec.loader.exec_module(util.module_from_spec(spec))
            except ImportError as error:
                print(error)
    """)
    later, disguised = done.stdout.splitlines()
    assert "but torch 2.17.0 is installed" in later and "--no-build-isolation" in later
    assert "but has loaded an older libtorch. Rebuild" in disguised


def test_the_linked_crate_lends_a_slice_on_the_callers_word():
    assert harness.sum_in_place(torch.arange(6.0)) == 15


def test_a_tensor_that_python_has_is_never_unique():
    with pytest.raises(BufferError, match="has a Python object"):
        harness.take_unique(harness.owned([1]))


def test_two_extensions_cannot_take_one_operators_name():
    run_python("""
        import ext_harness, harness, pytest
        harness.operators()
        with pytest.raises(ValueError, match="tested::scale_ is defined already"):
            ext_harness.operators()
    """)
