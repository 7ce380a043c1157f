"""Installs the last commit from source in each documented way, outside the checkout."""

import argparse
import re
import tempfile
from pathlib import Path

from common import ROOT, TORCH, Variables, fresh_environment, output, run

OLDEST, NEWEST = min(TORCH), max(TORCH)
# Each way, and the torch that is there beforehand.
WAYS = {"no-torch": None, "folder": OLDEST, "sdist": OLDEST, "git": "2.13.0", "uv": OLDEST}
# A user has none of our variables. Only compiled dependencies are shared between the ways.
USER: Variables = {
    "LIBTORCH_USE_PYTORCH": "",
    "PYO3_PYTHON": "",
    "CARGO_TARGET_DIR": ROOT / "target/installs",
}


def install(way: str, scratch: Path) -> None:
    clone, torch = scratch / "clone", WAYS[way]
    run("git", "clone", "--quiet", ROOT, clone)
    with fresh_environment(scratch / "venv") as active:
        user = active | USER
        run("uv", "pip", "install", "--quiet", "pip", *[f"torch=={torch}"] * bool(torch), **user)
        source = str(clone)
        if way == "sdist":
            run("maturin", "sdist", "--out", scratch, cwd=clone, **user)
            (source,) = map(str, scratch.glob("*.tar.gz"))
        elif way == "git":
            source = f"git+{clone.as_uri()}"
        command = f"python -m pip install --verbose {source}"
        if way == "uv":
            (command,) = re.findall(
                r"`([^`\n]*uv pip install .*?)`", (ROOT / "docs/install.md").read_text()
            )
        log = scratch / "log"
        logged = f"{command} > {log} 2>&1 || {{ tail -40 {log}; exit 1; }}"
        run("sh", "-c", logged, cwd=clone if way == "uv" else scratch, **user)
        if torch and re.search(r"(Collecting|Downloading) torch\b", log.read_text()):
            raise SystemExit(f"{way}: it fetched a second torch")
        run(scratch / "venv/bin/rtorchptr", "doctor", cwd=scratch, **user)
        script = "import torch; print(torch.__version__)"
        found = output("python", "-c", script, cwd=scratch, **user)
        if not found.startswith(expected := torch or NEWEST.rpartition(".")[0]):
            raise SystemExit(f"{way}: expected torch {expected}, and found {found}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=list(WAYS), help=f"of {', '.join(WAYS)}")
    for chosen in parser.parse_args().ways:
        if chosen not in WAYS:
            parser.error(f"{chosen} is not one of {', '.join(WAYS)}")
        with tempfile.TemporaryDirectory() as temporary:
            install(chosen, Path(temporary))
