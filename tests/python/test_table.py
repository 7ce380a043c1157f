"""How an extension on `rtorchptr-ext` finds the package."""

import pytest
from support import run_python

pytestmark = pytest.mark.not_under_memcheck

FAKE = """
    import ctypes, sys, types
    def package(**native):
        return types.SimpleNamespace(__version__="0.0.9", _native=types.SimpleNamespace(**native))
    def table(size, version=1, name=b"rtorchptr._native._TABLE", kept=[]):
        kept += (ctypes.c_size_t * 2)(size, version), name
        new = ctypes.pythonapi.PyCapsule_New
        new.restype = ctypes.py_object
        return package(_TABLE=new(kept[-2], name, None))
"""


def test_importing_it_imports_neither_torch_nor_the_package_and_the_first_call_does():
    run_python("""
        import sys, ext_harness
        assert not {"torch", "rtorchptr"} & set(sys.modules)
        assert "libtorch" not in open("/proc/self/maps").read()
        assert ext_harness.owned([1.0]).tolist() == [1]
    """)


@pytest.mark.parametrize(
    ("installed", "problem"),
    [
        ("None", "it is not installed"),
        ("package()", "the installed one is 0.0.9"),
        ("table(24)", "the installed one is 0.0.9"),
        ("table(4096, version=2)", "the installed one is 0.0.9"),
        ("table(4096, name=b'other')", "the installed one is 0.0.9"),
    ],
)
def test_a_missing_or_older_package_is_an_import_error_with_what_to_install(installed, problem):
    done = run_python(f"""{FAKE}
    import ext_harness as ext
    sys.modules["rtorchptr"] = {installed}
    for call in ext.read, ext.to_list, ext.owned, ext.owned_on_a_thread:
        try:
            call(True if call is ext.owned_on_a_thread else [1.0])
        except ImportError as error:
            print(error)
    """)
    assert (
        done.stdout.count(problem) == done.stdout.count('pip install --upgrade "rtorchptr>=') == 4
    )


def test_the_first_call_may_come_on_a_thread_of_rusts():
    run_python("import ext_harness; assert ext_harness.owned_on_a_thread(True).item() == 1")


def test_a_first_call_that_cannot_get_the_gil_fails_and_does_not_hang():
    run_python("""
        import ext_harness, pytest
        with pytest.raises(TimeoutError, match="python::init"):
            ext_harness.owned_on_a_thread(False)
        ext_harness.live_owners()
        assert ext_harness.owned_on_a_thread(False).item() == 1
    """)
