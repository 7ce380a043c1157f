"""`rtorchptr why`, on processes that have never imported the package."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import textwrap
import threading
import time
import urllib.request
from pathlib import Path

import pytest
from memory_support import MIB, command
from rtorchptr.memory._report import saved

pytestmark = [
    pytest.mark.not_under_memcheck,
    pytest.mark.skipif(sys.version_info < (3, 14) and not shutil.which("gdb"), reason="needs gdb"),
]
SERVICE = """
    import torch
    from fastapi import FastAPI

    torch.set_num_threads(1)
    app, model, seen = FastAPI(), torch.nn.Linear(512, 512), []

    @app.get("/")
    def answer():
        seen.append(model(torch.ones(512)).sum())
        return len(seen)
"""


@contextlib.contextmanager
def running(code):
    """Once it has printed a line."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        [sys.executable, "-uc", textwrap.dedent(code)], text=True, **options
    ) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_it_sees_earlier_memory_and_what_grows_and_leaves_nothing(tmp_path, capsys, monkeypatch):
    code = """
        import select, sys, torch
        def main():
            weights, history = torch.ones(1 << 20), []
            print()
            while not select.select([sys.stdin], [], [], 0.01)[0]:
                history.append(torch.ones(256))
        names = set(globals())
        main()
        print(sorted(set(globals()) - names), len(sys._current_frames()))
    """
    with running(code) as process:
        assert command("why", process.pid, "--json", tmp_path / "a", "--html", tmp_path / "b") == 0
        assert "4 MiB  main().weights" in capsys.readouterr().out
        assert saved.load(tmp_path / "a").holders[0].nbytes == 4 * MIB

        def stop_at_the_second(seconds, sleep=time.sleep, waits=[]):  # noqa: B006
            waits += [seconds] * (seconds == 0.25)
            if len(waits) == 2:
                raise KeyboardInterrupt
            sleep(seconds)

        with monkeypatch.context() as patch:
            patch.setattr(time, "sleep", stop_at_the_second)
            assert command("why", process.pid, "--every", 0.25) == 130
        growth = capsys.readouterr().out.partition("Since the first")[2]
        assert re.search(r"\+.*main\(\)\.history\[\*\]", growth) and "weights" not in growth
        assert process.communicate("\n")[0] == "['names'] 1\n"


def test_a_main_thread_that_stays_away_is_said_to_and_a_late_call_does_nothing(capsys, monkeypatch):
    monkeypatch.setattr("rtorchptr.memory._attach.command.TO_START", 0.3)
    code = """
        import sys, torch
        print()
        sys.stdin.readline()
        [0 for _ in "ab"]
        print("rtorchptr" in sys.modules, len(sys._current_frames()))
    """
    with running(code) as process:
        while "\nState:\tS" not in Path(f"/proc/{process.pid}/status").read_text():
            time.sleep(0.01)
        assert command("why", process.pid) == 1
        assert "did not come back to Python" in capsys.readouterr().err
        assert process.communicate("\n")[0] == "False 1\n"


def test_what_cannot_be_asked_gets_the_reason(capsys, monkeypatch, tmp_path):
    def refusal(pid):
        assert command("why", pid) == 1
        return capsys.readouterr().err

    with running("print(); input()") as process:
        assert "has loaded torch" in refusal(process.pid)
    assert "there is no process" in refusal(process.pid)
    with running(
        "import sys, time, torch; sys.modules['rtorchptr'] = None; print()\n"
        "while True: time.sleep(0.01)"
    ) as process:
        assert "could not take a snapshot: ModuleNotFoundError" in refusal(process.pid)
        if sys.version_info < (3, 14):
            monkeypatch.setenv("PATH", str(tmp_path))
            assert "needs gdb" in refusal(process.pid)
            (tmp_path / "gdb").write_text("#!/bin/sh\necho 'ptrace: Operation not permitted.'")
            (tmp_path / "gdb").chmod(0o755)
            assert "ptrace_scope" in refusal(process.pid)


@pytest.mark.parametrize(
    "attaches", [3, pytest.param(100, marks=[pytest.mark.soak, pytest.mark.timeout(900)])]
)
def test_a_service_under_load_fails_no_request(tmp_path, capsys, attaches):
    pytest.importorskip("uvicorn_worker")
    (tmp_path / "service.py").write_text(textwrap.dedent(SERVICE))
    listener, stop, statuses = socket.create_server(("127.0.0.1", 0)), threading.Event(), []
    options = [
        "-w2",
        "-k",
        "uvicorn_worker.UvicornWorker",
        "-b",
        f"fd://{listener.fileno()}",
        "--log-level",
        "warning",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "gunicorn", *options, "service:app"],
        cwd=tmp_path,
        pass_fds=[listener.fileno()],
        stderr=subprocess.PIPE,
        env=os.environ | {"HOME": str(tmp_path)},
    )
    url, client = (
        f"http://127.0.0.1:{listener.getsockname()[1]}",
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
    )

    def load():
        while not stop.wait(0.01):
            try:
                statuses.append(client.open(url, timeout=60).status)
            except OSError as error:
                statuses.append(error)

    loaders = [threading.Thread(target=load) for _ in range(3)]
    try:
        [it.start() for it in loaders]
        while (
            command("why", server.pid, "--json", tmp_path / "out")
            or len(saved.load(tmp_path / "out").children) < 2
            or len(statuses) < 20
        ):
            time.sleep(0.5)
        capsys.readouterr()
        for _ in range(attaches):
            assert command("why", server.pid) == 0
            said = capsys.readouterr()
            assert "service.seen[*].grad_fn" in said.out and not said.err, said
    finally:
        stop.set()
        [it.join() for it in loaders]
        server.terminate()
        complaints = server.communicate()[1]
        listener.close()
    assert {*statuses} == {200} and not re.search(
        rb"Traceback|SIG(SEGV|ABRT)|Exception", complaints
    )
