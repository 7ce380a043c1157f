"""`docs/c10.md` names only what exists. rustdoc checks its Rust column."""

import functools
import re
from pathlib import Path

import rtorchptr as rp

PAGE = (Path(__file__).parents[2] / "docs/c10.md").read_text()


def test_every_python_name_exists():
    names = set(re.findall(r"`rp\.([\w.]+)", PAGE))
    assert len(names) > 100
    for name in names:
        functools.reduce(getattr, name.split("."), rp)


def test_every_function_of_the_table_and_of_unsafe_is_in_the_map():
    for module in rp.interpreter, rp.unsafe:
        prefix = module.__name__.replace("rtorchptr", "rp")
        assert [name for name in module.__all__ if f"`{prefix}.{name}" not in PAGE] == []
