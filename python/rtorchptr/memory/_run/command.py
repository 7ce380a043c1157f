"""`rtorchptr run`: a script, unchanged, under the allocator."""

import argparse
import builtins
import functools
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import types
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec

from .._exhaustion import explain
from .._native import parse_size
from .._report import files
from . import follow
from .outlets import ToUser
from .settings import Settings, rank

__all__ = ["main"]


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _output(path: str) -> str:
    """Checked now, and not after a long run. It is absolute because the script may move. Each rank
    after the first has a file of its own."""
    path = os.path.abspath(path)
    if rank() and files.can_be_replaced(path):
        path = f".rank{rank()}".join(os.path.splitext(path))
    if os.path.isdir(path) or not os.access(os.path.dirname(path) + os.sep, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write a file at {path}")
    return path


def _report(path: str) -> str:
    try:
        files.check(path := _output(path))
    except OSError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return path


def _plot(path: str) -> str:
    try:
        from .._report.plot import check_format

        check_format(path)
    except (ImportError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return _output(path)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rtorchptr run",
        description="Runs a script, and reports the memory of its tensors on standard error.",
    )
    add = parser.add_argument
    add("--plot", type=_plot, metavar="FILE", help="draw memory over time by source line")
    add("--json", type=_report, metavar="FILE", help="write the whole report")
    add("--html", type=_report, metavar="FILE", help="write it as a page, with a flame graph")
    add("--limit", type=_size, metavar="SIZE", help="cap live tensor bytes, such as 2GiB")
    add("--limit-resident", type=_size, metavar="SIZE", help="cap all of a process's memory")
    races = "fail if a pinned buffer is used under a non_blocking copy"
    add("--check-copies", action="store_true", help=races)
    add("-m", action="store_true", help="run a module, as python -m does")
    add("command", nargs=argparse.PARSER, metavar="script.py", help="and its own arguments")
    return parser


def _run_script(source: bytes, path: str) -> None:
    """As `__main__`, which `runpy` would not leave in place for the report."""
    module, loader = sys.modules["__main__"], SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _run_program(path: str) -> None:
    """Such as a shell script, or `python` itself. The Pythons under it are followed as children."""
    with subprocess.Popen([path, *sys.argv[1:]], close_fds=False) as program:
        # The terminal sends Ctrl-C to it too.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: program.send_signal(number))
    sys.exit(program.returncode if program.returncode >= 0 else 128 - program.returncode)


def _find(
    parser: argparse.ArgumentParser, name: str, is_module: bool
) -> tuple[str, Callable[[], object]]:
    """The user's file, and what runs it. It puts the folder that Python would on the path."""
    # Such as torchrun or accelerate.
    installed = None if is_module or os.path.exists(name) else shutil.which(name)
    path = os.path.abspath(installed or name)
    if not sys.flags.safe_path:
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(path))
    if is_module:
        # Looking for any but the outermost would import it.
        if not (outermost := name.partition(".")[0]) or (spec := find_spec(outermost)) is None:
            parser.error(f"no module named {name}")
        return spec.origin or path, functools.partial(runpy._run_module_as_main, name)  # type: ignore[attr-defined]
    try:
        with open(path, "rb") as file:
            start = file.readline(256)
            if start.startswith(b"\x7fELF") or (
                start.startswith(b"#!") and b"python" not in start and not name.endswith(".py")
            ):
                return path, functools.partial(_run_program, path)
            return path, functools.partial(_run_script, start + file.read(), path)
    except OSError as error:
        parser.error(f"cannot read {name}: {error.strerror}")


def _execute(run: Callable[[], object]) -> tuple[int, BaseException | None]:
    """The exit status, and the exception that ended it."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins)
    try:
        run()
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0, None
        print(leaving.code, file=sys.stderr)
        return 1, None
    except BaseException as error:
        calls = error.__traceback__
        while calls and calls.tb_frame.f_code.co_filename == __file__:
            calls = calls.tb_next
        # The script may have put its own hook in the place of ours.
        explain(error.with_traceback(calls))
        sys.excepthook(type(error), error, error.__traceback__)
        return 130 if isinstance(error, KeyboardInterrupt) else 1, error
    return 0, None


def main(argv: list[str]) -> int:
    """Takes the arguments after `run`, and returns the script's exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    command = options.command[options.command[0] == "--" :]
    path, run = _find(parser, command[0], options.m)
    sys.argv = command

    folder = tempfile.mkdtemp(prefix="rtorchptr-")
    settings = Settings(path, options.limit, options.limit_resident, folder, options.check_copies)
    settings.hand_down()
    follow.begin(settings, ToUser(folder, options.json, options.html, options.plot))
    status, error = _execute(run)
    # What Python does next: it stops thread pools, and waits for the other threads.
    threading._shutdown()  # type: ignore[attr-defined]
    if (failure := follow.end(error).failure()) and status == 0:
        print(f"rtorchptr run: {failure}", file=sys.stderr)
        return 1
    return status
