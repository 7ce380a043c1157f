"""Documents in files: writing them whole, reading them, and `rtorchptr report`."""

import dataclasses
import functools
import json
import os
import sys
import types
import typing
from pathlib import Path
from typing import Any

from .document import VERSION, Document
from .page import page
from .text import text
from .version_1 import migrate

__all__ = ["can_be_replaced", "dumps", "load", "main", "write"]

_field_types = functools.cache(typing.get_type_hints)


def can_be_replaced(path: str | os.PathLike[str]) -> bool:
    """A device or a pipe can only be written to."""
    return os.path.isfile(path) or not os.path.exists(path)


def write(path: str | os.PathLike[str], contents: str) -> None:
    """Whenever this is killed, the file has the old contents or the new."""
    real = os.path.realpath(path)
    draft = f"{real}.{os.getpid()}.part" if can_be_replaced(path) else path
    Path(draft).write_text(contents, encoding="utf-8", errors="replace")
    if draft is not path:
        os.replace(draft, real)


def dumps(document: Document) -> str:
    def fields(record: Any) -> dict[str, object]:
        return {name: getattr(record, name) for name in record.__dataclass_fields__}

    return json.dumps(document, default=fields) + "\n"


def _build(kind: Any, value: Any) -> Any:
    """JSON's `value` as a `kind`. Keys that a later release has added are passed over."""
    base, inner = typing.get_origin(kind) or kind, typing.get_args(kind)
    if base is types.UnionType:
        return None if value is None else _build(inner[0], value)
    if dataclasses.is_dataclass(base):
        known = _field_types(kind)
        return kind(**{key: _build(known[key], it) for key, it in value.items() if key in known})
    if base is list:
        return [_build(inner[0], it) for it in value]
    if base is tuple:
        return tuple(_build(*it) for it in zip(inner, value, strict=True))
    if base is dict:
        return {key: _build(inner[1], it) for key, it in value.items()}
    if not isinstance(value, {float: int | float, typing.Literal: str}.get(base, base)):
        raise TypeError(f"{value!r} is not a {kind}")
    return value


def load(path: str | os.PathLike[str]) -> Document:
    """Raises `ValueError`, with the reason, for a file that is not one."""
    contents = Path(path).read_bytes()
    try:
        stored = json.loads(contents)
        if (version := stored["version"]) in (1, VERSION):
            return _build(Document, migrate(stored) if version == 1 else stored)  # type: ignore[no-any-return]
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise ValueError("it is not a report or a snapshot from rtorchptr") from None
    raise ValueError(f"it has version {version!r:.20}, and this rtorchptr reads up to {VERSION}")


def main(path: str, html: str | None) -> int:
    try:
        shown = (page if html else text)(load(path))
        write(html, shown) if html else print(shown)
    except (ArithmeticError, ValueError) as error:
        print(f"rtorchptr report: cannot show {path}: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"rtorchptr report: {error}", file=sys.stderr)
        return 1
    return 0
