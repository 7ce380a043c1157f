"""Under each torch, tests the wheel and one extension that was built once, and the crate with tch.

Then it tests the same wheel under each other Python. It prints the compatibility tables.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from xml.etree import ElementTree

import pythons
from common import (
    DEVELOPMENT_TORCH,
    ROOT,
    TORCH,
    Variables,
    fresh_environment,
    only_wheel,
    output,
    run,
)

Test = Callable[[str, Variables], str]

WORK = ROOT / "target/matrix"
EXTENSIONS = WORK / "extensions"
PORTABLE = WORK / "portable"
PINS = WORK / "pins.txt"
HARNESS = ROOT / "tests/harness"
# The last one before ours, and the last with the old ABI of libstdc++.
UNSUPPORTED = ["2.10.0", "2.6.0"]
# Most of these start interpreters, or import Dynamo, which in a new environment must be compiled.
SLOW = """
    holders memory_tools memory_run memory_leaks under_a_limit within_limits a_long_run
    report_prints an_interrupt_leaves frames_are_unknown little_address_space importing_changes
    another_extension _processes another_process spawn test_shm_fork test_shm_arena
    test_shm_shortage thread_list exit compiled what_is_saved docs sweep test_libraries
    test_package test_table test_first_call random_use sanitizer cudaMallocAsync
"""


def write_pins() -> None:
    """The test tools are those of the lock. What torch brings with it is torch's to choose."""
    pins = (ROOT / "requirements.lock").read_text().splitlines()
    own = [pin for pin in pins if not re.match("torch|triton|nvidia|cuda|setuptools", pin)]
    WORK.mkdir(parents=True, exist_ok=True)
    PINS.write_text("\n".join(own))


def install(version: str, active: Variables) -> None:
    write_pins()
    wheels = map(only_wheel, [ROOT / "dist", PORTABLE])
    options = "--quiet", "--group", "test", "--constraint", PINS
    run("uv", "pip", "install", *options, f"torch=={version}", *wheels, **active)


def build_portable() -> None:
    """One wheel on `rtorchptr-ext`, for every torch."""
    shutil.rmtree(PORTABLE, ignore_errors=True)
    build = "maturin", "build", "--quiet", "--locked", "--out", PORTABLE
    run(*build, cwd=ROOT / "tests/ext-harness")
    if 'tag: "manylinux' not in " ".join(
        output("auditwheel", "show", only_wheel(PORTABLE)).split()
    ):
        raise SystemExit("the extension's wheel does not pass auditwheel")


def build_linked(version: str, active: Variables) -> None:
    """Installs an extension on the linked crate, and keeps one to try under the other versions."""
    run("maturin", "develop", "--quiet", "--locked", cwd=HARNESS, **active)
    kept = EXTENSIONS / minor(version)
    build = "maturin", "build", "--quiet", "--locked", "--no-default-features", "--out", kept
    run(*build, cwd=HARNESS, **active)
    shutil.unpack_archive(only_wheel(kept), kept, "zip")
    section = output("readelf", "--dynamic", *kept.glob("harness/*.so"))
    if not re.search(r"path: \[(\$ORIGIN[^:\]]*:?)+\]", section):
        raise SystemExit(f"the wheel looks for torch in a folder of the builder's:\n{section}")


def check_others_are_refused(version: str, active: Variables) -> None:
    for other in EXTENSIONS.iterdir():
        if other.name != minor(version):
            said = output("python", "-c", "import torch, harness", cwd=other, **active)
            if f"ImportError: this module was built for torch {other.name}" not in said:
                raise SystemExit(f"an extension for {other.name} was not refused clearly:\n{said}")


def minor(version: str) -> str:
    return version.rpartition(".")[0]


def test_unsupported(version: str, active: Variables) -> str:
    run("uv", "pip", "install", "--quiet", f"torch=={version}", **active)
    run("uv", "pip", "install", "--quiet", "--no-deps", only_wheel(ROOT / "dist"), **active)
    said = output("rtorchptr", "doctor", **active)
    if f"and this is {version}" not in said:
        raise SystemExit(f"torch {version} was not refused clearly:\n{said}")
    check_others_are_refused(version, active)
    return "refused clearly"


def test_wheel(version: str, active: Variables) -> str:
    build_linked(version, active)
    check_others_are_refused(version, active)
    return run_tests(active)


def test_wheel_quickly(_: str, active: Variables) -> str:
    files = ROOT.glob("tests/python/**/test_*.py")
    linked = [path for path in files if re.search(r"\bharness\b", path.read_text())]
    ignored = [f"--ignore={path}" for path in linked]
    return run_tests(active, "-k", f"not (linked or {' or '.join(SLOW.split())})", *ignored)


def run_tests(active: Variables, *options: str) -> str:
    report = WORK / "report.xml"
    # The demo and the Rust examples belong to the development torch.
    chosen = "--ignore", "tests/python/test_demo.py", "-m", "not soak and not cargo"
    run("pytest", "--quiet", "-n", "logical", *chosen, *options, "--junitxml", report, **active)
    counts = ElementTree.parse(report).getroot()[0].attrib
    return f"{int(counts['tests']) - int(counts['skipped'])} passed, {counts['skipped']} skipped"


def test_tch(tch: str, active: Variables) -> str:
    """Builds and runs an example as a user's crate, with the lines of `docs/install.md`."""
    crate = WORK / "with-tch"
    crate.mkdir(exist_ok=True)
    (crate / "Cargo.toml").write_text(f"""
        [workspace]
        [package]
        name = "with-tch"
        edition = "2024"
        [[bin]]
        name = "with-tch"
        path = {json.dumps(str(ROOT / "examples/with_tch.rs"))}
        [dependencies]
        rtorchptr = {{ path = {json.dumps(str(ROOT))} }}
        tch = "{tch}"
        [profile.dev]
        debug = false
    """)
    rpath = 'std::env::var("DEP_RTORCHPTR_RPATH").unwrap()'
    script = f'fn main() {{ println!("cargo::rustc-link-arg={{}}", {rpath}); }}'
    (crate / "build.rs").write_text(script)
    shutil.copy(ROOT / "Cargo.lock", crate)
    run("cargo", "run", "--quiet", cwd=crate, LIBTORCH_USE_PYTORCH="1", **active)
    return "passed"


def outcome(test: Test, version: str, active: Variables) -> str:
    try:
        return test(version, active)
    except subprocess.CalledProcessError:
        return "FAILED"


def under_python(version: str, test: Test, torch: str) -> str:
    if not (python := pythons.find(version)):
        return f"NOT FOUND: put python{version} on the PATH, or micromamba to fetch it"
    with fresh_environment(WORK / "venv", python) as active:
        install(torch, active)
        return outcome(test, torch, active)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("torch", nargs="*", default=list(TORCH))
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--quick", action="store_true", help="link nothing, and skip slow tests")
    others = "in place of all, or with --quick of none"
    parser.add_argument("--other-pythons", nargs="*", choices=pythons.PYTHONS, help=others)
    arguments = parser.parse_args()
    test = test_wheel_quickly if arguments.quick else test_wheel

    shutil.rmtree(EXTENSIONS, ignore_errors=True)
    build_portable()
    rows = []
    for version in arguments.torch:
        with fresh_environment(WORK / "venv", arguments.python) as active:
            install(version, active)
            cells = [version, outcome(test, version, active)]
            tch = None if arguments.quick else TORCH.get(version)
            cells.append(f"{tch} {outcome(test_tch, tch, active)}" if tch else "")
        rows.append(f"| {' | '.join(cells)} |")
    for version in [] if arguments.quick else UNSUPPORTED:
        with fresh_environment(WORK / "venv", arguments.python) as active:
            rows.append(f"| {version} | {outcome(test_unsupported, version, active)} |  |")

    own = pythons.version_of(arguments.python)
    if (versions := arguments.other_pythons) is None:
        versions = [] if arguments.quick else [it for it in pythons.PYTHONS if it != own]
    torch = DEVELOPMENT_TORCH if DEVELOPMENT_TORCH in arguments.torch else arguments.torch[-1]
    more = [f"| {version} | {under_python(version, test, torch)} |" for version in versions]

    print(f"\n| torch | The wheel's tests, on Python {own} | tch |\n|---|---|---|", *rows, sep="\n")
    if more:
        print(f"\n| Python | The wheel's tests, on torch {torch} |\n|---|---|", *more, sep="\n")
    return any("FAILED" in row or "NOT FOUND" in row for row in rows + more)


if __name__ == "__main__":
    sys.exit(main())
