"""The `rtorchptr` command. It is outside the package, so that it runs when that cannot load."""

import argparse
import io
import os
import sys

from . import doctor


def main() -> int:
    try:
        from rtorchptr import __version__, _new
    except ImportError as error:
        return doctor.main(error)

    parser = argparse.ArgumentParser(prog="rtorchptr", description="With no command, runs doctor.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command")
    check = commands.add_parser("doctor", help="show what is installed, and check that it works")
    check.add_argument("--gpu", action="store_true", help="also try streams, copies and graphs")
    new = commands.add_parser("new", help="write a project for an extension in Rust")
    new.add_argument("name", help="of the project, and of the folder that is made for it")
    source = "rtorchptr's source folder or git URL; default: where this one was installed from"
    new.add_argument("--source", help=source)
    new.add_argument("--cuda", action="store_true", help="with a kernel for GPUs")
    stubs = commands.add_parser("stubs", help="write or update the type stubs of an extension")
    stubs.add_argument("module", help="its name in Python; it must be installed")
    stubs.add_argument("--out", metavar="FILE", help="default: MODULE.pyi")
    commands.add_parser("run", help="run a script, and report on the memory of its tensors")
    why = commands.add_parser("why", help="show who holds the tensors of a running process")
    why.add_argument("pid", type=int, help="of a Python process; its children are covered too")
    why.add_argument("--json", metavar="FILE", help="save the snapshot")
    why.add_argument("--html", metavar="FILE", help="write it as a page")
    why.add_argument("--every", type=_seconds, metavar="SECONDS", help="go on, and show what grows")
    report = commands.add_parser("report", help="show a saved report or snapshot")
    report.add_argument("file")
    diff = commands.add_parser("diff", help="compare two of those by holder")
    diff.add_argument("earlier")
    diff.add_argument("later")
    for each in report, diff:
        each.add_argument("--html", metavar="FILE", help="write it as a page instead")
    # Its arguments include the script's, which only it can tell apart.
    if sys.argv[1:2] == ["run"]:
        from rtorchptr.memory._run import command

        return command.main(sys.argv[2:])
    arguments = parser.parse_args()
    if arguments.command == "new":
        return _new.main(arguments.name, arguments.source, arguments.cuda)
    if arguments.command == "stubs":
        from rtorchptr import _stubs

        return _stubs.main(arguments.module, arguments.out)
    if arguments.command in ("why", "report", "diff"):
        return _show(arguments)
    return doctor.main() or (doctor.try_gpu() if getattr(arguments, "gpu", False) else 0)


def _seconds(text: str) -> float:
    if not 0 < float(text) < 1e9:
        raise argparse.ArgumentTypeError(f"{text} is not a number of seconds above 0")
    return float(text)


def _show(given: argparse.Namespace) -> int:
    from rtorchptr.memory._attach.command import why
    from rtorchptr.memory._report.commands import diff, report

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if given.command == "why":
            why(given.pid, given.json, given.html, given.every)
        elif given.command == "diff":
            diff(given.earlier, given.later, given.html)
        else:
            report(given.file, given.html)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would try once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except (ArithmeticError, OSError, ValueError) as error:
        print(f"rtorchptr {given.command}: {error}", file=sys.stderr)
        return 1
    return 0
