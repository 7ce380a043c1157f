"""How long a new project takes to build, beside one that has PyO3 alone."""

import os
import shutil
import statistics
import subprocess
import time

import pytest

TURNS = 5


def seconds_to_build(project):
    target = project / "target"
    variables = {**os.environ, "CARGO_TARGET_DIR": str(target)}
    subprocess.run(["cargo", "fetch", "--quiet"], cwd=project, check=True)
    start = time.perf_counter()
    subprocess.run(["maturin", "build", "--release"], cwd=project, env=variables, check=True)
    seconds = time.perf_counter() - start
    shutil.rmtree(target)
    return seconds


@pytest.mark.timeout(1200)
def test_a_first_build(note, tmp_path):
    ours, empty = tmp_path / "ours", tmp_path / "empty"
    for project in ours, empty:
        subprocess.run(["rtorchptr", "new", project.name], cwd=tmp_path, check=True)
    subprocess.run(["cargo", "remove", "half", "rtorchptr-ext"], cwd=empty, check=True)
    (empty / "src/lib.rs").write_text("#[pyo3::pymodule]\nmod empty {}\n")

    turns = [(seconds_to_build(ours), seconds_to_build(empty)) for _ in range(TURNS)]
    times = map(statistics.median, zip(*turns, strict=True))
    ratio = statistics.median(ours / empty for ours, empty in turns)
    note("a first build: {:.1f} s against {:.1f} s, or {:.2f} times".format(*times, ratio))
