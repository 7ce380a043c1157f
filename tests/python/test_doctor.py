"""The command line, and what a torch that does not fit is told."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
import zygote

pytestmark = pytest.mark.not_under_memcheck
SCRIPT = [Path(sys.executable).with_name("rtorchptr"), "doctor"]
MODULE = [sys.executable, "-m", "rtorchptr"]
MINOR = int(torch.__version__.split(".")[1])


@pytest.mark.parametrize("command", [SCRIPT, MODULE], ids=["script", "module"])
def test_doctor_names_what_it_found_and_tries_a_round_trip(command):
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for fact in rp.__version__, torch.__version__, platform.python_version(), rp._native.__file__:
        assert fact in said
    assert "\nCUDA " in said and "\nround trip  ok on the CPU" in said


def test_doctor_runs_under_an_unsupported_torch_and_says_what_to_do(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text(
        "__version__ = '2.9.1'\nclass version: cuda = None\nclass cuda: device_count = int"
    )
    variables = {**os.environ, "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(SCRIPT, capture_output=True, text=True, env=variables)
    assert (done.returncode, done.stderr) == (1, "")
    assert "torch       2.9.1" in done.stdout and 'pip install "torch>=2.11,<2.17"' in done.stdout


def importing(module, version):
    code, said = zygote.run(f"import torch; torch.__version__ = {version!r}; import {module}")
    return said[said.rindex("ImportError") :] if code else None


@pytest.mark.parametrize("version", ["2.10.0", "2.17.0+cpu", "3.0.0", "2.110.0", "dev"])
def test_an_unsupported_torch_gets_one_message(version):
    assert f"supports torch 2.11 to 2.16, and this is {version}" in importing("rtorchptr", version)


def test_a_missing_torch_gets_one_message():
    _, said = zygote.run("import sys; sys.modules['torch'] = None; import rtorchptr")
    assert "ImportError: rtorchptr needs torch" in said and said.count("Traceback") == 1


@pytest.mark.parametrize("module", ["rtorchptr", "harness"])
def test_a_free_threaded_python_is_refused(module):
    _, said = zygote.run(f"import sys; sys.abiflags = 't'; import {module}")
    assert "ImportError: rtorchptr does not support free-threaded Python" in said


@pytest.mark.parametrize("module", ["rtorchptr", "harness"])
def test_a_build_serves_every_patch_of_its_torch(module):
    assert importing(module, f"2.{MINOR}.7+cpu") is None


@pytest.mark.parametrize("module", ["rtorchptr", "harness"])
def test_a_torch_with_no_module_is_an_import_error_that_gives_the_fix(module):
    # A wheel has a module for each release, but for no nightly.
    other = f"2.{12 if MINOR == 11 else 11}.0.dev20260101"
    said = importing(module, other)
    assert other in said and "--force-reinstall" in said
