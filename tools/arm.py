"""Cross-builds the wheel for aarch64 and one torch, and runs quick tests under qemu-user.

It does so with pages of 4 KiB and of 64 KiB. Emulation cannot show faults of memory order.
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

import build_wheel
import emulator
from common import (
    DEVELOPMENT_TORCH,
    ROOT,
    Variables,
    from_conda_forge,
    only_wheel,
    output,
    require,
    run,
)
from matrix import PINS, write_pins

WORK = ROOT / "target/arm"
WHEELS = ROOT / "dist/aarch64"
TARGET = "aarch64-unknown-linux-gnu"
PYTHON = "3.12"
# conda-forge's, for a machine whose own Rust lacks the target.
RUST = "1.94"
PAGE_SIZES = [4 << 10, 64 << 10]
TESTS = [
    "memory/test_memory_allocator.py",
    "memory/test_memory_track.py",
    "shm/test_shm_queue.py",
    "shm/test_weights_update.py",
    "test_arrow.py",
    "test_data_ptr.py",
    "test_dlpack.py",
    "test_extension.py",
    "test_guards.py",
    "test_handles.py",
    "test_ops.py",
    "test_read_only.py",
    "test_storage.py",
    "test_wrap.py",
]


def toolchain() -> dict[str, str]:
    """The variables with which cargo builds for aarch64."""
    require("aarch64-linux-gnu-g++", "g++-aarch64-linux-gnu")
    variables = {"CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER": "aarch64-linux-gnu-gcc"}
    if Path(output("rustc", "--print", "target-libdir", "--target", TARGET).strip()).is_dir():
        return variables
    if not (rust := from_conda_forge(WORK / "rust", f"rust={RUST}", f"rust-std-{TARGET}={RUST}")):
        raise SystemExit(f"Rust's library for Arm was not found. Run: rustup target add {TARGET}")
    path = f"{rust / 'bin'}{os.pathsep}{os.environ['PATH']}"
    # What another compiler has built is of no use to this one, and would be built again after it.
    return variables | {"PATH": path, "CARGO_TARGET_DIR": str(WORK / "cargo")}


def install(torch: str, python: Path) -> None:
    extension = WORK / "extension"
    shutil.rmtree(extension, ignore_errors=True)
    build = "maturin", "build", "--quiet", "--locked", "--target", TARGET, "--out", extension
    run(*build, cwd=ROOT / "tests/ext-harness")
    write_pins()
    options = "--quiet", "--python", python, "--group", "test", "--constraint", PINS
    run("uv", "pip", "install", *options, f"torch=={torch}", *map(only_wheel, [WHEELS, extension]))


def test_arena(pages: Variables) -> None:
    runner = {"CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER": " ".join(emulator.command())}
    test = "cargo", "test", "--locked", "--target", TARGET, "--package", "rtorchptr-arena"
    run(*test, "--lib", "--test", "items", "--test", "progress", **pages, **runner)
    # Each kill is followed by a fork, which takes qemu up to a second.
    run(*test, "--test", "kills", "--", "20", **pages, **runner)


def test_wheel(python: Path, pages: Variables) -> None:
    # What is too slow for valgrind is too slow for qemu.
    chosen = "-m", "not (not_under_memcheck or soak or cargo)", "-k", "not (linked or long_chain)"
    files = [ROOT / "tests/python" / name for name in TESTS]
    run(python, "-m", "pytest", "--quiet", *chosen, *files, **pages)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", nargs="?", default=DEVELOPMENT_TORCH)
    parser.add_argument("--wheel-only", action="store_true", help="build it, and run nothing")
    parser.add_argument("--python", type=Path, help="one for aarch64, in place of conda-forge's")
    arguments = parser.parse_args()

    os.environ |= toolchain()
    build_wheel.build([arguments.torch], WHEELS, TARGET)
    if arguments.wheel_only:
        return 0
    if not (real := arguments.python):
        prefix = from_conda_forge(WORK / "python", "--platform=linux-aarch64", f"python={PYTHON}")
        if not prefix:
            raise SystemExit("micromamba gave no Python for aarch64. Name one with --python")
        real = prefix / f"bin/python{PYTHON}"
    python = emulator.make_environment(WORK / "venv", real.absolute())
    install(arguments.torch, python)
    for size in PAGE_SIZES:
        pages: Variables = {"QEMU_PAGESIZE": str(size)}
        said = output(python, "-c", "import mmap; print(mmap.PAGESIZE)", **pages)
        if said.strip() != str(size):
            raise SystemExit(f"this qemu cannot emulate pages of {size} bytes:\n{said}")
        test_arena(pages)
        test_wheel(python, pages)
    return 0


if __name__ == "__main__":
    sys.exit(main())
