"""Documents as JSON."""

import dataclasses
import functools
import json
import os
import types
import typing
from typing import Any

from .document import VERSION, Document
from .version_1 import migrate

__all__ = ["dumps", "load"]

# A process of a long run takes about 2 MiB.
LARGEST = 512 << 20
_field_types = functools.cache(typing.get_type_hints)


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
    refusal = f"{path} is not a report or a snapshot from rtorchptr"
    with open(path, "rb") as file:
        is_huge = os.fstat(file.fileno()).st_size > LARGEST
        # A pipe has no size.
        if is_huge or len(contents := file.read(LARGEST + 1)) > LARGEST:
            raise ValueError(f"{refusal}: it is over {LARGEST >> 20} MiB")
    try:
        stored = json.loads(contents)
        if (version := stored["version"]) in (1, VERSION):
            return _build(Document, migrate(stored) if version == 1 else stored)  # type: ignore[no-any-return]
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{refusal}: {error}") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise ValueError(refusal) from None
    raise ValueError(
        f"{path} has version {version!r:.20}, and this rtorchptr reads up to {VERSION}"
    )
