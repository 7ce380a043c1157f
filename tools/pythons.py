"""Finding each Python that we support."""

import os
import shutil
from pathlib import Path

from common import ROOT, from_conda_forge, output

PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]


def version_of(python: str | Path) -> str:
    """Such as `3.14`, or `3.14t` if it is free-threaded. Anything else is why it does not run."""
    script = "import sys; print(*sys.version_info[:2], sep='.', end=sys.abiflags)"
    return output(python, "-c", script)


def find(version: str) -> str | None:
    """One on the PATH, where pyenv also has names that do not run, or else conda-forge's."""
    name = f"python{version}"
    for folder in os.get_exec_path():
        if (python := shutil.which(name, path=folder)) and version_of(python) == version:
            return python
    prefix = from_conda_forge(ROOT / "target/pythons" / version, f"python={version}")
    return str(prefix / "bin" / name) if prefix else None
