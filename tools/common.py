"""What the scripts behind the targets of the Makefile share."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
Variables = dict[str, str | Path]

# A release of each supported torch, and the tch that goes with it.
TORCH = {
    "2.11.0": "0.24",
    # tch 0.25 would go with this one, but cargo finds no such release.
    "2.12.0": None,
    "2.13.0": "0.26",
    "2.14.0": None,
    "2.15.0": "0.27",
    "2.16.0": None,
}
DEVELOPMENT_TORCH = "2.15.0"


def run(*command: str | Path, cwd: str | Path = ROOT, **variables: str | Path) -> None:
    print("+", shlex.join(map(str, command)), flush=True)
    subprocess.run(command, cwd=cwd, check=True, env=_with(variables))


def output(*command: str | Path, cwd: str | Path = ROOT, **variables: str | Path) -> str:
    """All that a command prints, whether or not it fails."""
    done = subprocess.run(command, cwd=cwd, env=_with(variables), capture_output=True, text=True)
    return done.stdout + done.stderr


def require(program: str, package: str) -> str:
    if not (found := shutil.which(program)):
        raise SystemExit(f"{program} was not found. Debian and Ubuntu have it in {package}")
    return found


def only_wheel(folder: Path) -> Path:
    (wheel,) = folder.glob("*.whl")
    return wheel


def from_conda_forge(prefix: Path, *arguments: str) -> Path | None:
    """Installs packages there, once. Gives `None` if micromamba is missing or cannot get them."""
    done = prefix / ".installed"
    if done.exists() and done.read_text() == shlex.join(arguments):
        return prefix
    options = "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"
    try:
        run("micromamba", "create", *options, "--prefix", prefix, *arguments)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    done.write_text(shlex.join(arguments))
    return prefix


def _with(variables: Variables) -> dict[str, str]:
    """Our environment with these changes, where an empty value removes a variable."""
    return {name: str(value) for name, value in (os.environ | variables).items() if value}


@contextmanager
def fresh_environment(folder: Path, python: str = sys.executable) -> Iterator[Variables]:
    """Makes a virtual environment, gives the variables that activate it, and deletes it."""
    run("uv", "venv", "--quiet", "--clear", "--python", python, folder)
    path = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
    try:
        yield {"VIRTUAL_ENV": folder, "PATH": path, "PYO3_PYTHON": folder / "bin/python"}
    finally:
        shutil.rmtree(folder)
