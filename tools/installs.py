"""Installs the last commit from source in each documented way, outside the checkout."""

import argparse
import tempfile
from pathlib import Path

from common import ROOT, TORCH, Variables, fresh_environment, output, run

OLDEST, NEWEST = min(TORCH), max(TORCH)
WAYS = ["folder", "sdist", "git", "existing-torch"]
# A user has none of our variables. Only compiled dependencies are shared between the ways.
USER: Variables = {
    "LIBTORCH_USE_PYTORCH": "",
    "PYO3_PYTHON": "",
    "CARGO_TARGET_DIR": ROOT / "target/installs",
}


def install(way: str, pip: list[str], scratch: Path) -> None:
    clone = scratch / "clone"
    run("git", "clone", "--quiet", ROOT, clone)
    with fresh_environment(scratch / "venv") as active:
        user = active | USER
        run("uv", "pip", "install", "--quiet", "pip", **user)
        if way == "folder":
            run(*pip, ".", cwd=clone, **user)
        elif way == "sdist":
            run("maturin", "sdist", "--out", scratch, cwd=clone, **user)
            run(*pip, *scratch.glob("*.tar.gz"), cwd=scratch, **user)
        elif way == "git":
            run(*pip, f"git+{clone.as_uri()}", cwd=scratch, **user)
        else:
            run("uv", "pip", "install", "--quiet", f"torch=={OLDEST}", "maturin", **user)
            run(*pip, ".", cwd=clone, **user)
            said = output("python", "-c", "import rtorchptr", cwd=scratch, **user)
            if f"installed torch, {OLDEST}" not in said or "--no-build-isolation" not in said:
                raise SystemExit(f"an isolated build was not refused clearly:\n{said}")
            run(*pip, "--no-build-isolation", ".", cwd=clone, **user)
        run("rtorchptr", "doctor", cwd=scratch, **user)
        expected = OLDEST if way == "existing-torch" else NEWEST.rpartition(".")[0]
        found = output(
            "python", "-c", "import torch; print(torch.__version__)", cwd=scratch, **user
        )
        if not found.startswith(expected):
            raise SystemExit(f"{way}: expected torch {expected}, and found {found}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=WAYS, help=f"of {', '.join(WAYS)}")
    parser.add_argument("--uv", action="store_true", help="pip takes minutes for each torch")
    arguments = parser.parse_args()
    installer = ["uv", "pip"] if arguments.uv else ["python", "-m", "pip"]
    for chosen in arguments.ways:
        if chosen not in WAYS:
            parser.error(f"{chosen} is not one of {', '.join(WAYS)}")
        with tempfile.TemporaryDirectory() as temporary:
            install(chosen, [*installer, "install", "--quiet"], Path(temporary))
