"""Where a process's reports go: to the user from the first, and to the first from a child."""

import fcntl
import os
import shutil
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._report import files, saved
from .._report.document import Document
from .._report.page import page
from .._report.report import Report
from .._report.text import text

__all__ = ["ToParent", "ToUser"]

# A child that never has this much gets no section.
NEGLIGIBLE = 1 << 20


class ToParent:
    def __init__(self, folder: str) -> None:
        self._path = Path(folder, f"{os.getpid()}-{time.time_ns()}.json")

    def wants(self, is_final: bool, nbytes: int) -> bool:
        return nbytes >= NEGLIGIBLE

    def send(self, document: Document, report: Report, is_final: bool) -> None:
        # The first process removes the folder when it ends.
        with suppress(OSError):
            files.write(self._path, saved.dumps(document))

    def close(self) -> None:
        pass


class ToUser:
    def __init__(self, folder: str, json: str | None, html: str | None, plot: str | None) -> None:
        self._folder, self._plot = folder, plot
        self._files = [(path, how) for path, how in ((json, saved.dumps), (html, page)) if path]
        self._children: dict[Path, tuple[int, Document]] = {}
        # The script may close or replace its own, so keep another.
        self._stderr = fcntl.fcntl(2, fcntl.F_DUPFD_CLOEXEC, 3)
        self._identity = os.fstat(self._stderr)

    def wants(self, is_final: bool, nbytes: int) -> bool:
        return is_final or any(files.can_be_replaced(path) for path, _ in self._files)

    def send(self, document: Document, report: Report, is_final: bool) -> None:
        """One that is not final only replaces the files."""
        document = replace(document, children=self._read_children())
        if is_final:
            self._print(text(document))
        try:
            for path, render in self._files:
                if is_final or files.can_be_replaced(path):
                    files.write(path, render(document))
            if self._plot and is_final:
                report.save_plot(self._plot)
        except OSError as error:
            if is_final:
                self._print(f"rtorchptr run: {error}")

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _print(self, lines: str) -> None:
        for own in sys.stdout, sys.stderr:
            with suppress(Exception):
                own.flush()
        # After a script has closed descriptors that it did not open, ours may be one of its files.
        for descriptor in self._stderr, 2:
            with suppress(OSError):
                if os.path.samestat(os.fstat(descriptor), self._identity):
                    with open(descriptor, "w", errors="backslashreplace", closefd=False) as stream:
                        print(lines, file=stream)
                    return

    def _read_children(self) -> list[Document]:
        for path in Path(self._folder).glob("*.json"):
            if self._children.get(path, (0,))[0] != (written := path.stat().st_mtime_ns):
                self._children[path] = written, saved.load(path)
        children = [_as_it_is(child) for _, child in self._children.values()]
        return sorted(children, key=lambda it: it.process.pid if it.process else 0)


def _as_it_is(child: Document) -> Document:
    """One that a signal has ended could not say so."""
    process = child.process
    if process and process.state == "running" and not os.path.exists(f"/proc/{process.pid}/exe"):
        return replace(child, process=replace(process, state="as last seen before it was stopped"))
    return child
