"""`rtorchptr why`. It raises `OSError` or `ValueError`, with the reason."""

import os
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from .._report import files, saved
from .._report.difference import difference
from .._report.document import Document, Process
from .._report.page import page
from .._report.text import text
from . import processes
from .inject import inject

__all__ = ["why"]

# The seconds that a main thread has to come back to Python, and that a snapshot may then take.
TO_START = 4
TO_FINISH = 120


class _Request:
    """Its folder is in the process's own /tmp, which a service may have to itself."""

    def __init__(self, target: processes.Target) -> None:
        self.target, root = target, f"/proc/{target.pid}/root"
        is_ours = os.path.samefile(f"{root}/tmp", "/tmp")
        self._folder = Path(
            tempfile.mkdtemp(prefix="rtorchptr-", dir="/tmp" if is_ours else f"{root}/tmp")
        )
        self._script, self._deadline = self._folder / "script.py", 0.0

    def send(self) -> None:
        there = f"/tmp/{self._folder.name}"
        source = Path(__file__).with_name("guest.py").read_text() + f"\nstart({there!r})\n"
        # In a namespace of its own, and under a name that makes it none of the user's code.
        self._script.write_text(
            f"exec(compile({source!r}, '<frozen rtorchptr why>', 'exec'), {{}})\n"
        )
        (self._folder / "ticket").touch()
        inject(self.target, self._script, f"{there}/script.py")
        self._deadline = time.monotonic() + TO_START

    def _take_ticket(self) -> bool:
        try:
            (self._folder / "ticket").unlink()
        except FileNotFoundError:
            return False
        return True

    def receive(self) -> Document:
        answer, error = self._folder / "snapshot.json", self._folder / "error"
        while not answer.exists():
            late = time.monotonic() - self._deadline
            if error.exists():
                raise OSError(f"it could not take a snapshot: {error.read_text(encoding='utf-8')}")
            if not os.path.exists(f"/proc/{self.target.pid}/exe"):
                raise ProcessLookupError("it has ended")
            if late > 0 and self._take_ticket():
                raise TimeoutError(
                    f"its main thread did not come back to Python in {TO_START} s. It is in a "
                    "long call, or idle. Try again while it has work"
                )
            if late > TO_FINISH:
                raise TimeoutError(f"it did not finish a snapshot in {TO_FINISH} s")
            time.sleep(0.005)
        self._deadline = 0
        return saved.load(answer)

    def close(self) -> None:
        """Python 3.14 complains if the script of a late call has gone. With no ticket it does
        nothing."""
        self._take_ticket()
        is_late = self._deadline and not (self._folder / "error").exists()
        if not (
            self.target.remote_python and is_late and os.path.exists(f"/proc/{self.target.pid}/exe")
        ):
            shutil.rmtree(self._folder, ignore_errors=True)


def _ask(pid: int) -> Document:
    """It fails only if no process answers."""
    first = processes.describe(pid, is_first=True)
    answers: dict[int, Document] = {}
    problems: dict[int, OSError] = {}
    with ExitStack() as stack:
        requests = []
        for each in processes.family(pid):
            try:
                if (target := first if each == pid else processes.describe(each, False)).has_torch:
                    stack.callback((request := _Request(target)).close)
                    request.send()
                    requests.append(request)
            except OSError as error:
                problems[each] = error
        for request in requests:
            target = request.target
            try:
                process = Process(target.pid, target.name, "running")
                answers[target.pid] = replace(request.receive(), process=process)
            except OSError as error:
                problems[target.pid] = error
    said = [
        f"process {each}: {error}"
        for each, error in problems.items()
        if each == pid or not isinstance(error, ProcessLookupError)
    ]
    if not answers:
        raise OSError(
            "\n".join(said) or f"neither process {pid} nor any child of it has loaded torch"
        )
    for line in said:
        print(f"rtorchptr why: {line}", file=sys.stderr)
    own = answers.pop(pid, Document(process=Process(pid, first.name, "running")))
    return replace(own, children=list(answers.values()))


def why(pid: int, json: str | None, html: str | None, every: float | None) -> None:
    """With `every`, it goes on until the process ends. The files have the latest snapshot."""
    outputs = [(path, render) for path, render in ((json, saved.dumps), (html, page)) if path]
    for path, _ in outputs:
        files.check(path)
    start, first = time.monotonic(), None
    while True:
        try:
            now = _ask(pid)
        except OSError as error:
            if first is None:
                raise
            if not os.path.exists(f"/proc/{pid}/exe"):
                return
            print(f"rtorchptr why: {error}", file=sys.stderr)
        else:
            for path, render in outputs:
                files.write(path, render(now))
            title = f"\nSince the first, {time.monotonic() - start:.0f} s ago:\n"
            print(title + text(difference(now, first)) if first else text(now), flush=True)
            first = first or now
        if every is None:
            return
        time.sleep(every)
