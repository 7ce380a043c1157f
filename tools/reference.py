"""Prints `docs/api.md`. Griffe reads the source and the stubs, and this lays them out as
Markdown."""

import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import griffe
from common import ROOT

MODULES = ["", ".memory", ".memory.prometheus", ".shm", ".cuda", ".unsafe", ".interpreter"]
HEADING = """# Python reference

`make reference` makes this page from the docstrings and the stubs. For Rust, run
`cargo doc --open --package rtorchptr-ext`. The examples take `import torch, rtorchptr as rp` for
granted, and the signatures use these names:

```text
{}
```
"""
# What each kind of parameter starts with.
_STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def documented(item: Any, value: object) -> str:
    """A stub has no docstrings, so those come from the native module. Each example is fenced."""
    is_native = item.filepath.suffix == ".pyi"
    text = inspect.getdoc(value) if is_native else item.docstring and item.docstring.value
    return re.sub(r"(?m)^>>> .*(\n.+)*", lambda it: f"```text\n{it[0]}\n```", text or "")


def parameters(function: Any) -> str:
    parts: list[str] = []
    for it in function.parameters:
        if it.kind == griffe.ParameterKind.keyword_only and not any("*" in p[:1] for p in parts):
            parts.append("*")
        if it.annotation:
            default = f" = {it.default}" if it.default and it.kind not in _STARS else ""
            parts.append(f"{_STARS.get(it.kind, '')}{it.name}: {it.annotation}{default}")
    return f"({', '.join(parts)})"


def declaration(item: Any) -> str:
    if item.is_function:
        owner = f"{item.parent.name}." if "staticmethod" in item.labels else ""
        returns = str(item.returns)
        if any(str(it.value) == "contextmanager" for it in item.decorators):
            returns = returns.replace("Iterator", "ContextManager")
        return f"{owner}{item.name}{parameters(item)} -> {returns}"
    if not item.is_class:
        return f"{item.name}: {item.annotation}" if item.annotation else str(item.name)
    makers = [item.members[it] for it in ("__new__", "__init__") if it in item.members]
    # One that takes what is private is only ever returned.
    public = [
        it
        for it in map(parameters, makers)
        if not re.search(r"native|Tracker|Recorder|\b_(?!Tensor|Storage|Size)", it)
    ]
    return f"class {item.name}{''.join(public[:1])}"


def members(kind: Any, value: type) -> Iterator[str]:
    for name, member in kind.all_members.items():
        if not name.startswith("_") and (member.is_function or member.annotation):
            text = documented(member, getattr(value, name, None))
            yield f"- `{declaration(member)}`" + (text and "\\\n" + textwrap.indent(text, "  "))


def module_text(package: Any, suffix: str) -> Iterator[str]:
    module = import_module(f"rtorchptr{suffix}")
    source = functools.reduce(lambda it, name: it[name], suffix.split(".")[1:], package)
    yield f"## rp{suffix}"
    yield (module.__doc__ or "").partition("\n\n")[0]
    for name in sorted(module.__all__, key=lambda it: (it[0].isupper(), it)):
        if callable(value := getattr(module, name)) and value.__name__ == name:
            item = source[name].final_target if source[name].is_alias else source[name]
            yield f"### rp{suffix}.{name}"
            yield f"```text\n{declaration(item)}\n```"
            yield documented(item, value)
            yield "\n".join(members(item, value)) if isinstance(value, type) else ""


def aliases_in(text: str) -> str:
    paths = sorted(it for it in (ROOT / "python").rglob("*") if it.suffix in (".py", ".pyi"))
    source = "".join(path.read_text() for path in paths)
    aliases = re.findall(
        r"(?m)^(\w+)(?:: TypeAlias = | = (?=Literal|TypeVar..\w+.,.[A-Z]))(.*)", source
    )
    return "\n".join(f"{name} = {it}" for name, it in aliases if re.search(rf"\b{name}\b", text))


if __name__ == "__main__":
    package = griffe.load("rtorchptr", search_paths=[ROOT / "python"], allow_inspection=False)
    body = "\n\n".join(part for suffix in MODULES for part in module_text(package, suffix) if part)
    print(HEADING.format(aliases_in(body)), body, sep="\n")
