"""`rtorchptr new`."""

import json
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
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


@pytest.mark.cargo
@pytest.mark.timeout(600)
def test_the_project_builds_without_torch_or_cxx_passes_its_test_and_is_portable(new):
    assert new("my-kernels") == (0, "")
    variables = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "target"), "CXX": "false"}
    variables |= {"LIBTORCH": "/nowhere", "LIBTORCH_USE_PYTORCH": "", "PYTHONPATH": "site"}

    def run(*command):
        done = subprocess.run(command, cwd="my-kernels", env=variables, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return " ".join(done.stdout.decode().split())

    # The versions that have been built already.
    Path("my-kernels/Cargo.lock").write_bytes((ROOT / "Cargo.lock").read_bytes())
    run("maturin", "build", "--out", "dist")
    (wheel,) = Path("my-kernels/dist").resolve().glob("*-cp311-abi3-manylinux*.whl")
    assert 'platform tag: "manylinux' in run("auditwheel", "show", wheel)
    zipfile.ZipFile(wheel).extractall("my-kernels/site")
    site = Path("my-kernels/site")
    assert "Requires-Dist: rtorchptr>=" in next(site.glob("*/METADATA")).read_text()
    assert (site / "my_kernels/__init__.pyi").exists() and not list(site.glob("*.libs"))
    assert "3 passed" in run(sys.executable, "-m", "pytest", "tests")
    stubs = Path("my-kernels/my_kernels.pyi").read_text()
    run(sys.executable, "-m", "rtorchptr", "stubs", "my_kernels")
    assert Path("my-kernels/my_kernels.pyi").read_text() == stubs
    assert "1 passed" in run("cargo", "test")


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
