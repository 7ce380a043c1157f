"""Choosing the native module that belongs to the installed torch.

libtorch has no stable C++ ABI. So the wheel has a module for each minor version, in `_torch_2_N`,
and a build from source has one, beside this file.
"""

import importlib
import os
import re
import sys

REBUILD = "pip install --no-deps --force-reinstall ."

_OLDEST, _NEWEST = 11, 16
_PACKAGE = os.path.dirname(__file__)
_PREFIX = "_torch_2_"
_RANGE = f'"torch>=2.{_OLDEST},<2.{_NEWEST + 1}"'


def load() -> None:
    """Imports `rtorchptr._native`, or raises an `ImportError` that says what to do."""
    # A module for the stable ABI would crash there.
    if "t" in sys.abiflags:
        problem = "rtorchptr does not support free-threaded Python. Use a build with the GIL"
        raise ImportError(problem, name=__package__)
    try:
        # This loads libtorch, which is how the native module finds it.
        import torch
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise _error("rtorchptr needs torch. Install it", f"pip install {_RANGE}") from None

    version = str(torch.__version__)
    parts = re.match(r"2\.(\d+)\.\d+([^+]*)", version)
    if not parts or not _OLDEST <= int(parts[1]) <= _NEWEST:
        problem = f"rtorchptr supports torch 2.{_OLDEST} to 2.{_NEWEST}, and this is {version}"
        raise _error(f"{problem}. Install one of those", f"pip install {_RANGE}")

    minor, prerelease = parts.groups()
    # Patch releases share an ABI. A nightly does not have that of its release yet.
    if not prerelease:
        sys.modules[__package__].__path__.append(os.path.join(_PACKAGE, _PREFIX + minor))
    try:
        importlib.import_module("._native", __package__)
    except ImportError as error:
        if "cannot share a process" in str(error):
            raise
        problem = f"rtorchptr is not built for the installed torch, {version}"
        raise _error(f"{problem}. Rebuild it from its source folder", REBUILD) from error


def _error(advice: str, command: str) -> ImportError:
    return ImportError(f"{advice}:\n\n    {command}", name=__package__)
