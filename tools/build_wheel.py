"""Builds one abi3 manylinux wheel in `dist`, with a native module for each torch, and audits it."""

import argparse
import shutil
import tempfile
import zipfile
from pathlib import Path

from common import ROOT, TORCH, only_wheel, run

LIBRARIES = ["libc10.so", "libshm.so", "libtorch_cpu.so", "libtorch_python.so"]
MODULE = "rtorchptr/_native.abi3.so"
MAX_BYTES = 15_000_000


def fetch_torch(version: str, scratch: Path, target: str | None) -> Path:
    """Keeps the headers and link libraries of a torch wheel, and nothing that it depends on."""
    kept = ROOT / "target/torch" / (target or "") / version / "torch"
    if not all((kept / "lib" / name).exists() for name in LIBRARIES):
        platform = [f"--python-platform={target}"] if target else []
        options = "--quiet", "--no-deps", "--target", scratch
        run("uv", "pip", "install", *options, *platform, f"torch=={version}")
        shutil.rmtree(kept, ignore_errors=True)
        (kept / "lib").mkdir(parents=True)
        (scratch / "torch/include").rename(kept / "include")
        for name in LIBRARIES:
            (scratch / "torch/lib" / name).rename(kept / "lib" / name)
        shutil.rmtree(scratch)
    return kept


def pack(versions: list[str], scratch: Path, target: str | None) -> Path:
    contents, cross = scratch / "contents", [f"--target={target}"] if target else []
    for version in versions:
        torch, single = fetch_torch(version, scratch / "torch", target), scratch / version
        command = "maturin", "build", "--quiet", "--release", "--locked", "--strip", "--out", single
        run(*command, *cross, LIBTORCH=torch, LIBTORCH_USE_PYTORCH="")
        # These wheels differ only in the module.
        zipfile.ZipFile(only_wheel(single)).extractall(contents)
        folder = contents / f"rtorchptr/_torch_2_{version.split('.')[1]}"
        folder.mkdir()
        (contents / MODULE).rename(folder / Path(MODULE).name)
    run("wheel", "pack", contents, "--dest-dir", scratch)
    return only_wheel(scratch)


def build(versions: list[str], dist: Path, target: str | None = None) -> None:
    """`target` is Rust's name for a machine other than this one."""
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as scratch:
        packed = pack(versions, Path(scratch), target)
        for old in dist.glob("*.whl"):
            old.unlink()
        excluded = [f"--exclude={name}" for name in LIBRARIES]
        run("auditwheel", "repair", *excluded, "--wheel-dir", dist, packed)
    wheel = only_wheel(dist)
    run("abi3audit", "--strict", wheel)
    if bundled := [name for name in zipfile.ZipFile(wheel).namelist() if ".libs/lib" in name]:
        raise SystemExit(f"the wheel bundles {bundled}")
    if (size := wheel.stat().st_size) >= MAX_BYTES:
        raise SystemExit(f"the wheel weighs {size} bytes, and must stay under {MAX_BYTES}")
    print(f"{wheel.relative_to(ROOT)}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", nargs="*", default=list(TORCH))
    build(parser.parse_args().torch, ROOT / "dist")
