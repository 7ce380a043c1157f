"""The `rtorchptr` command."""

import argparse
import sys

from . import __version__, _doctor

__all__: list[str] = []


def main() -> int:
    parser = argparse.ArgumentParser(prog="rtorchptr", description="With no command, runs doctor.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers()
    commands.add_parser("doctor", help="show what is installed, and check that it works")
    commands.add_parser("run", help="run a script, and report on the memory of its tensors")
    # Its arguments include the script's, which only it can tell apart.
    if sys.argv[1:2] == ["run"]:
        from .memory import _run

        return _run.main(sys.argv[2:])
    parser.parse_args()
    return _doctor.main()


if __name__ == "__main__":
    sys.exit(main())
