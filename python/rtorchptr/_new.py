"""`rtorchptr new`: a project for an extension."""

import json
import keyword
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from . import __version__

_TEMPLATE = Path(__file__).with_name("_template")
_FILES = {
    "Cargo.toml": "Cargo.toml",
    "build.rs": "build.rs",
    "config.toml": ".cargo/config.toml",
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "lib.rs": "src/lib.rs",
    "stub.pyi": "@MODULE@.pyi",
    "test.py": "tests/test_@MODULE@.py",
    "wheel.yml": ".github/workflows/wheel.yml",
    "gitignore": ".gitignore",
}
# With `--cuda` there are these too, and a template in `cuda` takes the place of one of its name.
_CUDA_FILES = {"gpu.rs": "src/gpu.rs", "kernels.cu": "src/kernels.cu"}
_CUDARC = """# It loads CUDA 12 or 13 as the program runs, so building needs no toolkit.
cudarc = { version = "0.19.10", default-features = false, features = ["std", "driver", "nvrtc", \
"dynamic-loading", "cuda-13000"] }
"""
# What the project itself needs, and what Rust keeps for itself.
_TAKEN = re.compile(
    "rtorchptr(_ext|_types)?|torch|aten|prims?|numpy|pytest|maturin|pip|cudarc|pyo3(_.*)?|tests|src|"
    "std|core|alloc|proc_macro|crate|self|super"
)


def main(name: str, source: str | None, cuda: bool = False) -> int:
    try:
        _write(name, _module_name(name), _dependency(source) if source else _own_source(), cuda)
    except (OSError, ValueError) as error:
        print(f"rtorchptr new: {error}", file=sys.stderr)
        return 1
    print(f'Wrote {name}. Next:\n\n    cd {name}\n    pip install ".[test]"\n    pytest')
    return 0


def _module_name(name: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 64:
        raise ValueError(
            f"{name!r} cannot name a project. Use up to 64 lower-case letters and digits, "
            "starting with a letter, with a - or a _ between words"
        )
    module = name.replace("-", "_")
    if keyword.iskeyword(module) or module in sys.stdlib_module_names or _TAKEN.fullmatch(module):
        raise ValueError(f"{name!r} already means something to Python or Rust. Choose another name")
    return module


def _quoted(text: str | Path) -> str:
    return json.dumps(str(text), ensure_ascii=False)


def _crate_in(folder: Path) -> str | None:
    crate = folder / "crates/ext"
    return f"path = {_quoted(crate.resolve())}" if (crate / "Cargo.toml").is_file() else None


def _dependency(source: str) -> str:
    """How Cargo.toml names the crate in a folder, or at a git URL as pip would take it."""
    if "://" not in source:
        if not (found := _crate_in(Path(source).expanduser())):
            raise ValueError(f"{source} is not rtorchptr's source folder: it has no crates/ext")
        return found
    url = urlsplit(source.removeprefix("git+"))
    path, _, revision = url.path.partition("@")
    repository = f"git = {_quoted(url._replace(path=path).geturl())}"
    return f"{repository}, rev = {_quoted(revision)}" if revision else repository


def _own_source() -> str:
    """By what the installer has recorded. A wheel or an sdist may lie in its source folder."""
    origin = json.loads(metadata.distribution("rtorchptr").read_text("direct_url.json") or "{}")
    url = urlsplit(origin.get("url", ""))
    if "vcs_info" in origin:
        return _dependency(f"{origin['url']}@{origin['vcs_info']['commit_id']}")
    path = Path(url2pathname(url.path))
    for folder in [path, *path.parents[:3]] if url.scheme == "file" else []:
        if found := _crate_in(folder):
            return found
    raise ValueError(
        "the source that this rtorchptr came from is not at hand. Name its folder or its git URL "
        "with --source"
    )


def _write(name: str, module: str, source: str, cuda: bool) -> None:
    values = {"NAME": name, "MODULE": module, "SOURCE": source, "VERSION": __version__}
    values["MORE"] = _CUDARC if cuda else ""
    own = {it.name: it for it in (_TEMPLATE / "cuda").iterdir() if cuda}

    def fill(text: str) -> str:
        return re.sub("@([A-Z]+)@", lambda match: values[match[1]], text)

    project = Path(name)
    try:
        project.mkdir()
    except FileExistsError:
        raise ValueError(f"{name} exists already. Choose another name, or move it") from None
    try:
        for template, place in (_FILES | _CUDA_FILES if cuda else _FILES).items():
            (path := project / fill(place)).parent.mkdir(parents=True, exist_ok=True)
            text = own.get(f"{template}.in", _TEMPLATE / f"{template}.in").read_text()
            path.write_text(fill(text), encoding="utf-8")
    except BaseException:
        shutil.rmtree(project)
        raise
