"""Names for the files of a notebook's cells."""

import sys
from typing import Any

__all__ = ["file_of", "name_of", "shell"]

_files: dict[str, str] = {}


def shell() -> Any:
    """IPython's, if it is running."""
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def name_of(file: str) -> str:
    """Such as `Cell In[3]`. Any other file keeps its name."""
    parts = (running := shell()) and running.compile.format_code_name(file)
    if parts:
        _files[name := " ".join(parts)] = file
    return name if parts else file


def file_of(name: str) -> str:
    return _files.get(name, name)
