"""`rtorchptr stubs`: the type stubs of an extension, from the module as it is installed.

An operator's schema has its types. A plain function has only the names of its arguments, so
whatever the file already says of one is kept.
"""

import ast
import importlib
import inspect
import math
import sys
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket

# By the schema's names. Python gets a dtype, a layout or a memory format back as its number.
_RESULTS = {"Tensor": "torch.Tensor", "Device": "torch.device", "number": "complex"}
_RESULTS |= dict.fromkeys(["SymInt", "ScalarType", "Layout", "MemoryFormat"], "int")
_ARGUMENTS = _RESULTS | {
    "Device": "torch.device | str",
    "ScalarType": "torch.dtype",
    "Layout": "torch.layout",
    "MemoryFormat": "torch.memory_format",
}
# What a stub may use, and the import that it then needs.
_IMPORTS = {
    "Sequence[": "from collections.abc import Sequence",
    ": Any": "from typing import Any",
    "@overload": "from typing import overload",
    "torch.": "import torch",
}


def main(name: str, file: str | None) -> int:
    path = Path(file or f"{name.rpartition('.')[2]}.pyi")
    try:
        if path.suffix != ".pyi":
            raise ValueError(f"{path} is not the name of a .pyi file")
        old = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        new = _updated(old, ast.parse(old, path), importlib.import_module(name))
        path.write_text(new, encoding="utf-8")
    except (ImportError, OSError, SyntaxError, ValueError) as error:
        print(f"rtorchptr stubs: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {path}")
    return 0


def _updated(old: str, tree: ast.Module, module: ModuleType) -> str:
    public = (name for name in vars(module) if not name.startswith("_"))
    exports = {name: getattr(module, name) for name in sorted(getattr(module, "__all__", public))}
    if not exports:
        raise ValueError(
            f"{module.__name__} exports nothing. Its operators need register!(module, ...)"
        )
    # Statements are cut out by their lines, so that the rest keeps its comments.
    lines, kept = old.splitlines(keepends=True), set()
    for node in reversed(tree.body):
        name = _name_of(node)
        is_gone = isinstance(node, ast.FunctionDef) and name not in exports
        if is_gone or name == "__all__" or isinstance(exports.get(name), OpOverloadPacket):
            first = min(it.lineno for it in [node, *getattr(node, "decorator_list", ())])
            while first > 1 and not lines[first - 2].strip():
                first -= 1
            del lines[first - 1 : node.end_lineno]
        else:
            kept.add(name)
    added = [_stub(name, it) for name, it in exports.items() if name not in kept]
    imports = [
        f"{line}\n"
        for used, line in _IMPORTS.items()
        if used in "".join(added) and line not in old.splitlines()
    ]
    start = tree.body[0].end_lineno if ast.get_docstring(tree) else 0
    lines[start:start] = imports
    names = ", ".join(f'"{name}"' for name in exports)
    return "\n\n".join(["".join(lines).rstrip(), *added, f"__all__ = [{names}]\n"]).lstrip()


def _name_of(node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return ""


def _stub(name: str, value: object) -> str:
    if isinstance(value, OpOverloadPacket):
        each = [_operator(name, getattr(value, it)) for it in value.overloads()]
        return "\n".join(each if len(each) == 1 else (f"@overload\n{it}" for it in each))
    if isinstance(value, type):
        members = [
            ("@staticmethod\n" if isinstance(it, staticmethod) else "")
            + _stub(member, getattr(value, member))
            for member, it in vars(value).items()
            if not member.startswith("_")
        ]
        if signature := value.__text_signature__:
            members.insert(0, f"def __init__(self, {signature[1:]}: ...".replace(", )", ")"))
        return _block(f"class {name}:", value.__doc__, *members)
    if callable(value):
        signature = str(inspect.signature(value)).replace("=Ellipsis", "=...")
        return _block(f"def {name}{signature}:", value.__doc__)
    return f"{name}: Any"


def _operator(name: str, op: OpOverload) -> str:
    parameters = []
    for it in op._schema.arguments:
        if it.kwarg_only and "*" not in parameters:
            parameters.append("*")
        hint = _hint(it.real_type, _ARGUMENTS, "int | Sequence" if it.N else "Sequence")  # type: ignore[attr-defined]
        default = f" = {_default(it)}" if it.has_default_value() else ""
        parameters.append(f"{it.name}: {hint}{default}")
    results = [_hint(it.real_type, _RESULTS, "list") for it in op._schema.returns] or ["None"]
    result = results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]"
    return _block(f"def {name}({', '.join(parameters)}) -> {result}:", vars(op).get("__doc__"))


def _hint(kind: Any, names: dict[str, str], sequence: str) -> str:
    if isinstance(kind, torch.OptionalType):
        return f"{_hint(kind.getElementType(), names, sequence)} | None"
    if isinstance(kind, torch.ListType):
        return f"{sequence}[{_hint(kind.getElementType(), names, sequence)}]"
    return names.get(str(kind), str(kind))


def _default(argument: Any) -> str:
    value = argument.default_value
    is_literal = value is None or isinstance(value, int | str)
    is_literal |= isinstance(value, float) and math.isfinite(value)
    is_code = value is not None and "torch." in _hint(argument.real_type, _ARGUMENTS, "")
    return repr(value) if is_literal and not is_code else "..."


def _block(header: str, doc: str | None, *members: str) -> str:
    escaped = (doc or "").replace("\\", "\\\\").replace('"""', '\\"""')
    escaped += "\n" if "\n" in escaped or escaped.endswith('"') else ""
    body = "\n".join([f'"""{escaped}"""', *members] if doc else members)
    return f"{header}\n{textwrap.indent(body, '    ')}" if body else f"{header} ..."
