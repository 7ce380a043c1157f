"""maturin's build backend, made to build for the torch that the package is being installed beside.

pip hides that environment from a build. It is found again here, and only its headers and libraries
are used. If it has no supported torch, the build fetches the newest, as pip then does for the
environment.
"""

import functools
import os
import re
import subprocess
from collections.abc import Callable
from importlib import import_module, util
from pathlib import Path
from typing import Any

OLDEST, NEWEST = 11, 16
_FIND = "import importlib.util as it; print(it.find_spec('torch').origin, end='')"


def _ask_the_installers_python() -> subprocess.CompletedProcess[bytes] | None:
    """pip is our parent, so this starts Python as that was started. uv is no Python program."""
    parent = Path(f"/proc/{os.getppid()}")
    program = os.fsdecode((parent / "cmdline").read_bytes()).partition("\0")[0]
    if not Path(program).name.startswith("python"):
        return None
    entries = os.fsdecode((parent / "environ").read_bytes()).split("\0")
    variables = {name: value for name, _, value in (it.partition("=") for it in entries) if name}
    command = program, "-P", "-c", _FIND
    return subprocess.run(command, cwd=parent / "cwd", env=variables, capture_output=True)


@functools.cache
def _installed_torch() -> Path | None:
    found = _ask_the_installers_python()
    if not found or found.returncode != 0:
        return None
    version = Path(os.fsdecode(found.stdout)).with_name("version.py")
    minor = re.search(r"__version__ = .2\.(\d+)", version.read_text())
    return version.parent if minor and OLDEST <= int(minor[1]) <= NEWEST else None


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    has_one = "LIBTORCH" in os.environ or _installed_torch()
    torch = [] if has_one else [f"torch>=2.{OLDEST},<2.{NEWEST + 1}"]
    return [*import_module("maturin").get_requires_for_build_wheel(config_settings), *torch]


get_requires_for_build_editable = get_requires_for_build_wheel


def __getattr__(hook: str) -> Callable[..., Any]:
    os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"
    if not util.find_spec("torch"):
        os.environ.pop("LIBTORCH_USE_PYTORCH", None)
        if torch := _installed_torch():
            os.environ.setdefault("LIBTORCH", str(torch))
    found: Callable[..., Any] = getattr(import_module("maturin"), hook)
    return found
