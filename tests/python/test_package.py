import doctest
import re
import sys
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from support import run_python

ROOT = Path(__file__).parents[2]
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


def test_the_docstrings_run():
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert rp.cuda and rp.memory and rp.shm
    modules = [module for name, module in sys.modules.items() if name.startswith("rtorchptr")]
    named = [getattr(it, name) for it in modules for name in getattr(it, "__all__", ())]
    for documented in {*modules, *filter(callable, named)}:
        if ">>>" in (documented.__doc__ or ""):
            tests = doctest.DocTestFinder(recurse=False).find(
                documented, globs={"rp": rp, "torch": torch}
            )
            runner.run(*tests)
    assert runner.failures == 0 and runner.tries > 15


PAGES = [
    page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```pycon" in page.read_text()
]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_the_python_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```pycon\n(.*?)```", page.read_text(), re.DOTALL)
    test = doctest.DocTestParser().get_doctest(
        "\n".join(blocks), {"rp": rp, "torch": torch}, page.name, str(page), 0
    )
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert failed == 0 and tried > 0
