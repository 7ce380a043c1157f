"""`rtorchptr run`, the pytest plugin and the page of the manual."""

import json
import re
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from rtorchptr.memory._run.command import main
from support import run_python

pytestmark = pytest.mark.not_under_memcheck


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).write_text(textwrap.dedent(text).lstrip())


def run(*arguments):
    code = (
        f"from rtorchptr.memory._run.command import main; raise SystemExit(main({list(arguments)}))"
    )
    return run_python(code, check=False)


def test_a_script_runs_unchanged_and_is_reported():
    write("sibling.py", "SIZE = 1 << 20")
    write(
        "train.py",
        """
        import os, pickle, sys, threading, sibling, torch
        class Config: pass
        def late():
            threading.main_thread().join()
            history.append(torch.ones(sibling.SIZE))
        history = []
        threading.Thread(target=late).start()
        print(__name__, sys.argv, type(pickle.loads(pickle.dumps(Config()))) is Config)
        os.chdir("/")
        sys.exit(3)
        """,
    )
    plot = ["--plot", "out.png"] if find_spec("matplotlib") else []
    done = run("--json", "out.json", *plot, "train.py", "--json", "-h", "--", "x")
    assert done.returncode == 3, done.stderr
    assert done.stdout == "__main__ ['train.py', '--json', '-h', '--', 'x'] True\n"
    assert "train.py:5  history.append" in done.stderr and "held by history[0]" in done.stderr
    assert json.loads(Path("out.json").read_text())["live_bytes"] == 4 << 20
    assert not plot or Path("out.png").read_bytes().startswith(b"\x89PNG")


def test_a_script_that_passes_its_limit_is_reported_too():
    script = "def grow(total):\n while True: total = (total + 1).exp()\n"
    write("grow.py", f"import torch\n{script}grow(torch.ones(1 << 18, requires_grad=True))")
    done = run("--limit", "8MiB", "grow.py")
    assert done.returncode == 1 and "_run.py" not in done.stderr
    assert "OutOfMemoryError" in done.stderr and "Still alive: 7 MiB" in done.stderr
    note = done.stderr.partition("Who holds the memory:\n")[2].split("\n")
    assert note[1].split()[:4] == ["5", "MiB", "grow().total.grad_fn", "activations,"], done.stderr


def test_only_an_uncaught_error_is_explained_on_any_thread():
    done = run_python(
        """
        import threading, torch, rtorchptr as rp
        rp.memory.explain_out_of_memory()
        rp.memory.explain_out_of_memory()
        def work():
            batch = torch.ones(1 << 20)
            torch.empty(1 << 60, dtype=torch.uint8)
        try:
            work()
        except RuntimeError as error:
            assert not hasattr(error, "__notes__")
        (thread := threading.Thread(target=work)).start(), thread.join()
        def in_a_group():
            try:
                work()
            except RuntimeError as error:
                errors = [KeyError(), error]
            raise ExceptionGroup("tasks", errors)
        (thread := threading.Thread(target=in_a_group)).start(), thread.join()
        1 / 0
        """,
        check=False,
    )
    assert done.stderr.count("Who holds") == 2 and "4 MiB  work().batch" in done.stderr
    assert "gc.collect() would free nothing" in done.stderr and "ZeroDivision" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "required"),
        (["missing.py"], "cannot read missing.py"),
        (["--limit", "lots", "a.py"], "not a size"),
        (["--json", "missing/out.json", "a.py"], "cannot write"),
        (["--plot", "out.doc", "a.py"], "format|matplotlib"),
    ],
)
def test_a_bad_command_fails_before_the_script_runs(arguments, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert re.search(cause, capsys.readouterr().err)


def run_pytest(monkeypatch, tests):
    write("test_user.py", tests)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    options = ["-p", "pytest_rtorchptr", "--strict-markers", "-v", "test_user.py"]
    return run_python(f"import pytest; pytest.main({options})").stdout


def test_the_markers_fail_a_test_and_name_the_line(monkeypatch):
    output = run_pytest(
        monkeypatch,
        """
        import pytest, torch
        CACHE = []
        @pytest.mark.limit_tensor_leaks
        def test_leaks():
            CACHE.append(torch.ones(1024))
        @pytest.mark.limit_tensor_peak("1 MiB")
        def test_peaks():
            torch.ones(1 << 20)
        @pytest.mark.limit_tensor_leaks(size="4 KiB")
        @pytest.mark.limit_tensor_peak("1 MiB")
        def test_within():
            CACHE.append(torch.ones(1024))
            cycle = [torch.ones(1024)]
            cycle.append(cycle)
        @pytest.mark.limit_tensor_leaks
        def test_fails_by_itself():
            kept = torch.ones(7)
            assert "own" == "reason"
        @pytest.mark.limit_tensor_peak("lots")
        def test_bad_size(): pass
        @pytest.mark.limit_tensor_peak
        def test_no_size(): pass
        """,
    )
    assert "5 failed, 1 passed" in output and "test_within PASSED" in output
    assert "test_user.py:5  CACHE.append" in output and "CACHE[0]" in output
    assert "Peak: 4 MiB" in output and "test_user.py:8  torch.ones(1 << 20)" in output
    assert "pluggy/" not in output
    assert "'own' == 'reason'" in output and "28 bytes" not in output
    assert '"lots" is not a size' in output and "argument: 'size'" in output


def test_the_markers_count_every_kind_unless_narrowed(monkeypatch):
    output = run_pytest(
        monkeypatch,
        """
        import numpy, pytest, torch, rtorchptr as rp
        KEPT = []
        @pytest.mark.limit_tensor_leaks(kinds="allocated")
        @pytest.mark.limit_tensor_peak(100, kinds=["allocated", "mapped"])
        def test_narrowed():
            KEPT.append(rp.shm.empty(1024))
        @pytest.mark.limit_tensor_leaks
        def test_leaks():
            KEPT.append(rp.shm.empty(1024))
        @pytest.mark.limit_tensor_peak(100)
        def test_peaks():
            rp.wrap(bytearray(4096))
        @pytest.mark.limit_tensor_leaks
        def test_from_numpy():
            KEPT.append(torch.from_numpy(numpy.ones(1024)))
        """,
    )
    assert "8 KiB  test_user.KEPT[2]" in output
    assert "3 failed, 1 passed" in output and "test_narrowed PASSED" in output
    assert "[shared] test_user.py:9" in output and "held by test_user.KEPT[1]" in output
    assert "[wrapped] test_user.py:12" in output


def test_the_plugin_imports_nothing_where_it_is_unused(monkeypatch):
    tests = "import sys\ndef test(): assert not {'torch', 'rtorchptr'} & set(sys.modules)"
    assert "1 passed" in run_pytest(monkeypatch, tests)


def test_a_script_may_replace_its_streams_and_delete_its_folder():
    write(
        "rude.py",
        """
        import os, sys, torch
        os.mkdir("gone"), os.chdir("gone"), os.rmdir("../gone")
        sys.stdout, sys.stderr, kept = None, None, torch.ones(1024)
        """,
    )
    done = run("--json", "out.json", "rude.py")
    assert done.returncode == 0 and "Still alive: 4 KiB" in done.stderr
    assert json.loads(Path("out.json").read_text())["version"] == 2


def test_no_plot_goes_through_tex():
    with rp.memory.track() as report:
        torch.ones(1)
    with pytest.raises(ValueError, match="name of a format"):
        report.save_plot("out.pgf")
