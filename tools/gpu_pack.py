"""Packs all that the GPU tests and benchmarks need, for a machine with torch and no cargo or
network.

With `--try`, it then runs the pack here, in a fresh environment.
"""

import argparse
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import build_wheel
import matrix
import pythons
from common import DEVELOPMENT_TORCH, ROOT, fresh_environment, only_wheel, run

PACK = ROOT / "dist/gpu-pack.tar.gz"
MAX_BYTES = 60_000_000
FILES = [
    "benches/test_gpu.py",
    "docs/cuda.md",
    "pyproject.toml",
    "tests/cuda-runtime",
    "tests/python",
]
TEST_TOOLS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]


def add_extension(project: Path, site: Path, *options: str, **variables: str | Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        build = "maturin", "build", "--quiet", "--strip", "--out", out
        run(*build, *options, cwd=project, **variables)
        zipfile.ZipFile(only_wheel(Path(out))).extractall(site)


def fill(pack: Path, scratch: Path, torch: str, python: str) -> None:
    site = pack / "site"
    build_wheel.build([torch], scratch)
    zipfile.ZipFile(only_wheel(scratch)).extractall(site)
    add_extension(ROOT / "tests/ext-harness", site, "--locked")
    libtorch = build_wheel.fetch_torch(torch, scratch / "torch", None)
    linked = "--locked", "--no-default-features"
    add_extension(ROOT / "tests/harness", site, *linked, LIBTORCH=libtorch, LIBTORCH_USE_PYTORCH="")
    run("rtorchptr", "new", "--cuda", "new-project", "--source", ROOT, cwd=scratch)
    add_extension(scratch / "new-project", site, CARGO_TARGET_DIR=ROOT / "target")

    matrix.write_pins()
    options = "--target", site, "--python-version", python, "--constraint", matrix.PINS
    run("uv", "pip", "install", "--quiet", *options, *TEST_TOOLS)
    for name in FILES:
        (pack / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, pack / name)
    shutil.copy(scratch / "new-project/tests/test_new_project.py", pack / "tests/python/cuda")
    shutil.copy(ROOT / "tools/run_gpu_pack", pack / "run")


def build(torch: str, python: str) -> None:
    (ROOT / "target").mkdir(exist_ok=True)
    PACK.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as scratch:
        fill(pack := Path(scratch, "gpu-pack"), Path(scratch), torch, python)
        with tarfile.open(PACK, "w:gz") as archive:
            archive.add(pack, pack.name, filter=lambda it: None if "__pycache__" in it.name else it)
    if (size := PACK.stat().st_size) >= MAX_BYTES:
        raise SystemExit(f"the pack weighs {size} bytes, and must stay under {MAX_BYTES}")
    print(f"{PACK.relative_to(ROOT)}: {size / 1e6:.1f} MB. Unpack it, and run gpu-pack/run")


def try_here(torch: str, python: str) -> None:
    if not (interpreter := pythons.find(python)):
        raise SystemExit(f"put python{python} on the PATH, or micromamba to fetch it")
    with (
        tempfile.TemporaryDirectory() as place,
        fresh_environment(ROOT / "target/gpu-pack-venv", interpreter) as active,
    ):
        run("uv", "pip", "install", "--quiet", f"torch=={torch}", "numpy", **active)
        shutil.unpack_archive(PACK, place)
        run("gpu-pack/run", cwd=place, **active)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", nargs="?", default=DEVELOPMENT_TORCH)
    parser.add_argument("--python", default="3.12", choices=pythons.PYTHONS)
    parser.add_argument("--try", dest="tries", action="store_true")
    arguments = parser.parse_args()
    build(arguments.torch, arguments.python)
    if arguments.tries:
        try_here(arguments.torch, arguments.python)
