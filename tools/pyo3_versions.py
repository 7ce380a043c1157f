"""Builds the harness on `rtorchptr-ext` with each newer PyO3 that it takes, and runs its tests."""

import json
import shutil

from common import ROOT, only_wheel, run

# `make test` has the oldest.
VERSIONS = ["0.28", "0.29", "0.30"]
WORK = ROOT / "target/pyo3"


def test(version: str) -> None:
    shutil.rmtree(WORK, ignore_errors=True)
    project, original = WORK / "ext-harness", ROOT / "tests/ext-harness"
    shutil.copytree(original, project, ignore=shutil.ignore_patterns("target"))
    shutil.copytree(ROOT / "tests/harness/src", WORK / "harness/src")
    manifest = (project / "Cargo.toml").read_text().replace('"0.27"', json.dumps(version))
    manifest = manifest.replace('"../../crates/ext"', json.dumps(str(ROOT / "crates/ext")))
    (project / "Cargo.toml").write_text(manifest)
    (project / "Cargo.lock").unlink()
    build = "maturin", "build", "--quiet", "--out", WORK
    run(*build, cwd=project, CARGO_TARGET_DIR=original / "target")
    shutil.unpack_archive(only_wheel(WORK), WORK / "site", "zip")
    chosen = "-k", "the_table or test_table", "--ignore", "tests/python/test_demo.py"
    run("pytest", "--quiet", "-n", "logical", *chosen, PYTHONPATH=WORK / "site")


if __name__ == "__main__":
    for each in VERSIONS:
        test(each)
