"""Helpers of the memory tests."""

import gc
import sys
import textwrap
from unittest import mock

import pytest
import rtorchptr as rp
import rtorchptr_command
import torch
import zygote

MIB = 2**20


@pytest.fixture
def installed():
    gc.collect()
    rp.memory.install(idle=3600)
    yield
    rp.memory.set_limit(None)
    rp.memory.uninstall()


def block(nbytes):
    return torch.empty(nbytes, dtype=torch.uint8)


def live():
    return rp.memory.stats().live_bytes


def here(offset=0):
    frame = sys._getframe(1)
    return frame.f_code.co_filename, frame.f_lineno + offset


def where(entry):
    return entry.file, entry.line


def run_script(folder, script, *options, name="script.py", variables=None, before="pass"):
    """Under `rtorchptr run`. Gives its exit code and all that it printed."""
    imports = "import functools, gc, os, signal, time, torch, rtorchptr as rp"
    (folder / "script.py").write_text(imports + textwrap.dedent(script))
    main = f"from rtorchptr.memory._run.command import main; exit(main({[*options, name]}))"
    return zygote.run(f"import os; os.chdir({str(folder)!r}); {before}; {main}", **variables or {})


def command(*words):
    """The exit status of `rtorchptr`, in this process."""
    with mock.patch("sys.argv", ["rtorchptr", *map(str, words)]):
        return rtorchptr_command.main()
