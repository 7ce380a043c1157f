"""The manual's examples run, its links lead somewhere, and `help` and `dir` are of use.

A page's `python` and `pycon` blocks run in order, in one namespace that starts empty. Three kinds
are apart:

- One that starts with `# name.py` is that file, and runs by the page's command that names it.
- One that imports an extension runs by itself. `my_kernels` is then the last Rust block before it.
- One that needs Ray or gloo is run by test_engines.py. The CUDA tests run those of cuda.md.
"""

import doctest
import functools
import gc
import importlib.util
import os
import pydoc
import re
import shlex
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
import rtorchptr as rp
import torch
import zygote
from rtorchptr import _new

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *sorted(
        [ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
    ),
]
NEEDS_A_GPU = ROOT / "docs/cuda.md"
FENCE = re.compile(r"^```(\w*)[^\n]*\n(.*?)^```$", re.DOTALL | re.MULTILINE)
pytestmark = pytest.mark.not_under_memcheck


def name_of(page):
    return str(page.relative_to(ROOT))


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str

    @property
    def kind(self):
        if self.language not in ("python", "pycon"):
            return self.language
        if re.match(r"# \w+\.py\n", self.code):
            return "file"
        if self.page.name == "wrap.md" and re.search(r"\bray\.|gloo", self.code):
            return "engine"
        return (
            "extension"
            if re.search(r"import .*\b(my|llm|ranking)_kernels\b", self.code)
            else "example"
        )

    def run(self, names):
        if self.language == "python":
            exec(compile("\n" * self.line + self.code, self.page, "exec"), names)
            return
        test = doctest.DocTest(
            doctest.DocTestParser().get_examples(self.code),
            {},
            self.page.name,
            str(self.page),
            self.line,
            self.code,
        )
        # A `DocTest` copies the namespace that it is made with.
        test.globs = names
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
        failed, tried = runner.run(test, clear_globs=False)
        assert failed == 0 and tried > 0, f"{name_of(self.page)}:{self.line}"


def blocks(page, *kinds):
    text = page.read_text()
    found = (
        Block(page, text.count("\n", 0, it.start(2)), *it.groups()) for it in FENCE.finditer(text)
    )
    return [block for block in found if block.kind in kinds]


def pages_with(kind):
    return [page for page in PAGES if page != NEEDS_A_GPU and blocks(page, kind)]


def clear_away():
    """Earlier tests' garbage and cache would show in a difference of snapshots."""
    gc.collect()
    rp.flush()
    rp.memory.trim()


@pytest.fixture
def names(tmp_path, monkeypatch):
    """A page's namespace, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    clear_away()
    names = {"__name__": "__main__"}
    yield names
    names.clear()
    # Where doctest leaves the last value that it has shown.
    sys.displayhook(False)


@pytest.mark.parametrize("page", pages_with("example"), ids=name_of)
def test_the_examples_in_the_docs_run(page, names):
    for block in blocks(page, "example"):
        block.run(names)


COMMANDS = {
    "pytest": "from pytest import main; sys.argv += ['-p', 'pytest_rtorchptr', '--strict-markers']",
    "rtorchptr": "from rtorchptr.__main__ import main",
}


@functools.cache
def run_script(name, code, command):
    arguments = shlex.split(command)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(code)
        status, output = zygote.run(
            f"import os, sys, torch; os.chdir({folder!r}); torch.set_num_threads(1)\n"
            f"os.environ['PYTEST_DISABLE_PLUGIN_AUTOLOAD'] = '1'; sys.argv = {arguments}\n"
            f"{COMMANDS[arguments[0]]}; sys.exit(main())"
        )
    assert status == 0, output
    return output


@pytest.mark.parametrize("page", pages_with("file"), ids=name_of)
def test_the_scripts_in_the_docs_run_and_the_report_is_as_shown(page):
    commands = [line for block in blocks(page, "sh") for line in block.code.splitlines()]
    output = ""
    for block in blocks(page, "file"):
        name = block.code.split()[1]
        (command,) = (line for line in commands if name in line)
        output += run_script(name, block.code, command)
    # Sizes and rates vary from run to run. Lines, holders and modules do not.
    for block in blocks(page, "text"):
        for finding in re.findall(r"\w+\.py:\d+ .*|held by .*|in Sequential.*", block.code):
            assert finding in output


def build_rust_examples(examples):
    """In the project that `rtorchptr new` writes. One library has a Python module for each."""
    assert _new.main("docs-kernels", str(ROOT)) == 0
    project = Path("docs-kernels")
    manifest = (project / "Cargo.toml").read_text()
    manifest = manifest.replace("rtorchptr-ext = {", 'rtorchptr-ext = { features = ["rayon"],')
    (project / "Cargo.toml").write_text(f'{manifest}bytes = "1"\n')
    # The versions that have been built already.
    (project / "Cargo.lock").write_bytes((ROOT / "Cargo.lock").read_bytes())
    (project / "src/lib.rs").write_text(
        "".join(
            f"mod {name} {{\n{block.code.replace('my_kernels', name)}}}\n"
            for block, name in examples.items()
        )
    )
    variables = {**os.environ, "CARGO_TARGET_DIR": str(ROOT / "target")}
    subprocess.run(["maturin", "build", "--out", "dist"], cwd=project, env=variables, check=True)
    with zipfile.ZipFile(*project.glob("dist/*.whl")) as wheel:
        return wheel.extract(*(name for name in wheel.namelist() if name.endswith(".so")))


@pytest.mark.cargo
@pytest.mark.timeout(600)
def test_the_extensions_in_the_docs_build_and_run(names, monkeypatch):
    pages = pages_with("extension")
    rust = [block for page in pages for block in blocks(page, "rust")]
    modules = {block: f"example_{number}" for number, block in enumerate(rust)}
    library = build_rust_examples(modules)
    # Inductor would spend most of the time in the C++ compiler. test_llm_kernels.py covers it.
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    for page in pages:
        for block in blocks(page, "rust", "extension"):
            if block.kind == "rust":
                spec = importlib.util.spec_from_file_location(modules[block], library)
                spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
                monkeypatch.setitem(sys.modules, "my_kernels", module)
            else:
                block.run(names)
                names.clear()
    torch.compiler.reset()


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_in_the_docs_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name_of(page)}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page_of_the_docs():
    readme = prose(ROOT / "README.md")
    assert [page for page in ROOT.glob("docs/*.md") if f"[{name_of(page)}]" not in readme] == []


def test_the_docstrings_run():
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert rp.cuda and rp.memory and rp.shm
    modules = [module for name, module in sys.modules.items() if name.startswith("rtorchptr")]
    named = [getattr(it, name) for it in modules for name in getattr(it, "__all__", ())]
    classes = [it for it in named if isinstance(it, type) and "rtorchptr" in it.__module__]
    methods = [getattr(it, name) for it in classes for name in vars(it) if name[0] != "_"]
    for documented in {*modules, *filter(callable, named + methods)}:
        if ">>>" in (documented.__doc__ or ""):
            tests = doctest.DocTestFinder(recurse=False).find(
                documented, globs={"rp": rp, "torch": torch}
            )
            clear_away()
            runner.run(*tests)
    assert runner.failures == 0 and runner.tries > 15


@pytest.mark.parametrize("name", ["rtorchptr", "rtorchptr.memory", "rtorchptr.shm"])
def test_the_docs_in_help_lead_with_calls_that_exist(name):
    module = importlib.import_module(name)
    screen = "\n".join(pydoc.render_doc(module, renderer=pydoc.plaintext).splitlines()[:20])
    calls = re.findall(r"^ {8}(?:with )?(?:rp\.)?([\w.]+)\(", screen, re.MULTILINE)
    assert len(calls) >= 5
    for call in calls:
        assert callable(functools.reduce(getattr, call.split("."), module))
    assert dir(module) == sorted(module.__all__)


def test_dir_lists_the_lazy_modules_as_the_docs_do_without_importing_them():
    status, output = zygote.run(
        "import sys, rtorchptr as rp\n"
        "for name in 'cuda', 'memory', 'shm':\n"
        "    assert name in dir(rp) and f'rtorchptr.{name}' not in sys.modules"
    )
    assert status == 0, output


@pytest.mark.cargo
def test_the_reference_is_up_to_date():
    made = subprocess.run([sys.executable, ROOT / "tools/reference.py"], capture_output=True)
    assert made.stdout.decode() == (ROOT / "docs/api.md").read_text(), "run `make reference`"
