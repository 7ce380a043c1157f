"""`rtorchptr new`."""

import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from gpu import simulation
from rtorchptr_command import main

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.not_under_memcheck


@pytest.fixture
def new(tmp_path, monkeypatch, capsys):
    def new(*arguments):
        monkeypatch.setattr("sys.argv", ["rtorchptr", "new", *map(str, arguments)])
        return main(), capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    return new


def dependency(project):
    return tomllib.loads(Path(project, "Cargo.toml").read_text())["dependencies"]["rtorchptr-ext"]


def built(project):
    """Builds it with no torch or C++ and unpacks it into `site`. Gives a way to run commands
    there."""
    variables = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "target"), "CXX": "false"}
    variables |= {"LIBTORCH": "/nowhere", "LIBTORCH_USE_PYTORCH": "", "PYTHONPATH": "site"}

    def run(*command, **more):
        done = subprocess.run(command, cwd=project, env=variables | more, capture_output=True)
        said = (done.stdout + done.stderr).decode()
        assert done.returncode == 0, said
        return " ".join(said.split())

    # The versions that have been built already.
    Path(project, "Cargo.lock").write_bytes((ROOT / "Cargo.lock").read_bytes())
    run("maturin", "build", "--out", "dist")
    (wheel,) = Path(project, "dist").resolve().glob("*-cp311-abi3-manylinux*.whl")
    assert 'platform tag: "manylinux' in run("auditwheel", "show", wheel)
    zipfile.ZipFile(wheel).extractall(f"{project}/site")
    stubs = (path := Path(project, f"{project.replace('-', '_')}.pyi")).read_text()
    run(sys.executable, "-m", "rtorchptr", "stubs", path.stem)
    assert path.read_text() == stubs
    return run


@pytest.mark.cargo
@pytest.mark.timeout(600)
def test_the_project_builds_without_torch_or_cxx_passes_its_test_and_is_portable(new):
    assert new("my-kernels") == (0, "")
    run = built("my-kernels")
    site = Path("my-kernels/site")
    assert "Requires-Dist: rtorchptr>=" in next(site.glob("*/METADATA")).read_text()
    assert (site / "my_kernels/__init__.pyi").exists() and not list(site.glob("*.libs"))
    assert "3 passed" in run(sys.executable, "-m", "pytest", "tests")
    assert "1 passed" in run("cargo", "test")


ON_THE_SIMULATION = """
import pytest, torch
from concurrent.futures import ThreadPoolExecutor
from my_cuda import blend
for device in "cuda:0", "cuda:1", "cuda:0":
    x = torch.ones(4, device=device)
    # That is as far as a launch can get there.
    with pytest.raises(RuntimeError, match="CUDA_ERROR_NO_BINARY_FOR_GPU"):
        ThreadPoolExecutor().submit(blend, x, x).result()
with pytest.raises(ValueError, match="x is on cuda:0 and y on cuda:1"):
    blend(x, torch.ones(4, device="cuda:1"))
"""


@pytest.mark.cargo
@pytest.mark.timeout(600)
def test_the_cuda_project_compiles_its_kernel_and_loads_it_once_for_each_device(new):
    assert new("my-cuda", "--cuda") == (0, "")
    run = built("my-cuda")
    assert "1 passed" in run("cargo", "test")
    assert "failed" not in run(sys.executable, "-m", "pytest", "tests")
    said = run(sys.executable, "-c", ON_THE_SIMULATION, LD_PRELOAD=simulation())
    assert re.findall(r"loaded on device (.)", said) == ["0", "1"]


@pytest.mark.parametrize(
    "name", ["", "9lives", "My", "a b", "../up", "a--b", "end-", "é", "x\n", "a" * 65]
)
def test_a_bad_name_is_refused(new, name):
    status, said = new(name)
    assert status == 1 and "cannot name a project" in said and not os.listdir()


@pytest.mark.parametrize("name", ["class", "json", "torch", "rtorchptr-ext", "std"])
def test_a_name_that_is_taken_is_refused(new, name):
    status, said = new(name)
    assert status == 1 and "already means something" in said and not os.listdir()


def test_an_existing_folder_is_left_alone(new):
    Path("mine").mkdir()
    status, said = new("mine", "--source", ROOT)
    assert status == 1 and "exists already" in said and not os.listdir("mine")


def test_a_named_source_is_checked_and_stays_text(new):
    assert "has no crates/ext" in new("a", "--source", ".")[1] and not os.listdir()
    odd = Path('a "b" \\ @NAME@ é/crates/ext')
    odd.mkdir(parents=True), (odd / "Cargo.toml").touch()
    new("a", "--source", odd.parents[1]), new("b", "--source", "git+ssh://git@example.org/r@v1")
    assert dependency("a") == {"path": str(odd.resolve())}
    assert dependency("b") == {"git": "ssh://git@example.org/r", "rev": "v1"}


CRATE = {"path": str(ROOT / "crates/ext")}


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ({"url": ROOT.as_uri(), "dir_info": {}}, CRATE),
        ({"url": (ROOT / "dist/a.whl").as_uri(), "archive_info": {}}, CRATE),
        (
            {"url": "https://example.org/r", "vcs_info": {"commit_id": "abc"}},
            {"git": "https://example.org/r", "rev": "abc"},
        ),
        ({"url": "file:///gone", "dir_info": {}}, None),
        ({}, None),
    ],
)
def test_it_points_at_where_the_package_came_from(new, monkeypatch, origin, expected):
    installed = SimpleNamespace(read_text=lambda _: json.dumps(origin))
    monkeypatch.setattr("importlib.metadata.distribution", lambda _: installed)
    status, said = new("a")
    assert dependency("a") == expected if expected else status == 1 and "--source" in said
