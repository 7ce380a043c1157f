"""The order of the engine's folders, and that no crate's files import one another in a circle."""

import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = [ROOT / "src", *sorted(ROOT.glob("crates/*/src"))]
LAYERS = (
    "ffi error runtime ptr tensor access c10 ops cuda memory shm interop python process private"
)


def code_of(path):
    code = path.read_text().split("#[cfg(test)]\nmod tests")[0]
    code = re.sub(r"(?s)\npub mod prelude \{.*?\n\}", "", code)
    return re.sub(r'"(?:\\.|[^"\\])*"|//.*', "", code.replace("'\"'", ""))


def expand(tree):
    """The paths of a `use` tree, each as a list of names."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        tree = tree.replace(group[0], ",".join(paths), 1)
    return [re.split(" as ", path.strip())[0].split("::") for path in tree.split(",")]


class Crate:
    def __init__(self, source):
        self.files, self.imports, self.exports = {}, {}, {}
        for path in source.rglob("*.rs"):
            parts = path.relative_to(source).with_suffix("").parts
            self.files[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = path
        for module, path in self.files.items():
            code, imports, exports = code_of(path), [], {}
            for public, tree in re.findall(r"(pub(?:\(\w+\))? )?use ([^;]+);", code):
                paths = expand(tree)
                exports |= {path[-1]: path for path in paths if public}
                # What a folder only passes on is no import of its own.
                imports += [] if public and path.stem in ("mod", "lib") else paths
            inline = re.findall(r"(?<![\w:])\w+(?:::\w+)+", re.sub(r"\buse [^;]+;", "", code))
            self.imports[module] = imports + [path.split("::") for path in inline]
            self.exports[module] = exports

    def resolve(self, module, path):
        """The module that defines what `path` names, or `None` if that is in another crate."""
        first, *rest = path
        if first in ("crate", "super", "self"):
            module = {"crate": (), "super": module[:-1], "self": module}[first]
        elif (*module, first) in self.files:
            module = (*module, first)
        else:
            return None
        if rest and (rest[0] == "super" or (*module, rest[0]) in self.files):
            return self.resolve(module, rest)
        if rest and rest[0] in self.exports[module]:
            return self.resolve(module, self.exports[module][rest[0]])
        return module

    def graph(self):
        return {
            module: {self.resolve(module, path) for path in paths} - {None, module, ()}
            for module, paths in self.imports.items()
        }


def upward_imports(graph):
    rank = LAYERS.split().index
    edges = [(user, used) for user, all_used in graph.items() if user for used in all_used]
    return [(user, used) for user, used in edges if rank(used[0]) > rank(user[0])]


def test_each_folder_of_the_engine_uses_only_those_before_it():
    graph = Crate(ROOT / "src").graph()
    assert ("ptr", "intrusive") in graph["tensor", "constructors"]
    assert upward_imports(graph) == []


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.parent.name)
def test_no_files_import_one_another_in_a_circle(source):
    graphlib.TopologicalSorter(Crate(source).graph()).prepare()


def test_an_import_through_a_reexport_is_seen(tmp_path):
    (tmp_path / "lib.rs").write_text("pub use {access::Guard, ptr::{Strong, Weak}};")
    (tmp_path / "ptr.rs").write_text("fn f(_: crate::Guard) {}")
    (tmp_path / "access.rs").write_text("use crate::{Weak};")
    graph = Crate(tmp_path).graph()
    assert upward_imports(graph) == [(("ptr",), ("access",))]
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()
