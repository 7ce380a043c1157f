import pytest
from support import run_python

pytestmark = pytest.mark.not_under_memcheck


def test_it_imports_first_with_no_library_path_and_starts_neither_cuda_nor_a_thread(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    done = run_python("""
        import pathlib, rtorchptr, torch
        assert not torch.cuda.is_initialized()
        names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
        print(rtorchptr.wrap(bytearray(b"ab")).tolist(), any("rtorchptr" in name for name in names))
    """)
    assert done.stdout == "[97, 98] False\n"
