"""`rtorchptr run`: a script, unchanged, under the allocator."""

import argparse
import builtins
import os
import sys
import threading
import types
from contextlib import suppress
from importlib.machinery import SourceFileLoader

from ._native import install, parse_size, set_limit
from ._track import tracking

__all__ = ["main"]


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _output(path: str) -> str:
    """Checked now, and not after a long run. It is absolute because the script may move."""
    path = os.path.abspath(path)
    if os.path.isdir(path) or not os.access(os.path.dirname(path) + os.sep, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write a file at {path}")
    return path


def _plot(path: str) -> str:
    try:
        from ._plot import check_format

        check_format(path)
    except (ImportError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return _output(path)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rtorchptr run",
        description="Runs a script, and reports its CPU tensor memory on standard error.",
    )
    add = parser.add_argument
    add("--plot", type=_plot, metavar="FILE", help="draw memory over time by source line")
    add("--json", type=_output, metavar="FILE", help="write the whole report")
    add("--limit", type=_size, metavar="SIZE", help="cap live tensor bytes, such as 2GiB")
    add("command", nargs=argparse.PARSER, metavar="script.py", help="and its own arguments")
    return parser


def _execute(source: bytes, path: str) -> int:
    """Runs `source` as `__main__`, which `runpy` would not leave in place for the report."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SystemExit as leaving:
        if leaving.code is None or isinstance(leaving.code, int):
            return leaving.code or 0
        print(leaving.code, file=sys.stderr)
        return 1
    except BaseException as error:
        # As Python keeps it. So the report has what the failed calls held, and says so.
        sys.last_value = error.with_traceback(error.__traceback__ and error.__traceback__.tb_next)
        sys.excepthook(type(error), error, error.__traceback__)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def main(argv: list[str]) -> int:
    """Takes the arguments after `run`, and returns the script's exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    command = options.command[options.command[0] == "--" :]
    path = os.path.abspath(command[0])
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        parser.error(f"cannot read {command[0]}: {error.strerror}")
    sys.argv = command
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))

    install()
    set_limit(options.limit)
    process, stderr = os.getpid(), os.dup(2)
    with tracking(path) as report:
        status = _execute(source, path)
        # What Python does next: it stops thread pools, and waits for the other threads.
        threading._shutdown()  # type: ignore[attr-defined]
    if os.getpid() == process:
        # The script may have closed or replaced either stream, and the files matter most.
        for own in sys.stdout, sys.stderr:
            with suppress(Exception):
                own.flush()
        with suppress(OSError), open(stderr, "w", errors="backslashreplace") as stream:
            print(report, file=stream)
        if options.json:
            report.save_json(options.json)
        if options.plot:
            report.save_plot(options.plot)
    return status
