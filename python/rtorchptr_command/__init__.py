"""The `rtorchptr` command. It is outside the package, so that it runs when that cannot load."""

import argparse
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
    commands.add_parser("doctor", help="show what is installed, and check that it works")
    new = commands.add_parser("new", help="write a project for an extension in Rust")
    new.add_argument("name", help="of the project, and of the folder that is made for it")
    source = "rtorchptr's source folder or git URL; default: where this one was installed from"
    new.add_argument("--source", help=source)
    stubs = commands.add_parser("stubs", help="write or update the type stubs of an extension")
    stubs.add_argument("module", help="its name in Python; it must be installed")
    stubs.add_argument("--out", metavar="FILE", help="default: MODULE.pyi")
    commands.add_parser("run", help="run a script, and report on the memory of its tensors")
    report = commands.add_parser("report", help="show a report that run --json has saved")
    report.add_argument("file")
    report.add_argument("--html", metavar="FILE", help="write it as a page instead")
    # Its arguments include the script's, which only it can tell apart.
    if sys.argv[1:2] == ["run"]:
        from rtorchptr.memory._run import command

        return command.main(sys.argv[2:])
    arguments = parser.parse_args()
    if arguments.command == "new":
        return _new.main(arguments.name, arguments.source)
    if arguments.command == "stubs":
        from rtorchptr import _stubs

        return _stubs.main(arguments.module, arguments.out)
    if arguments.command == "report":
        from rtorchptr.memory._report import saved

        return saved.main(arguments.file, arguments.html)
    return doctor.main()
