"""The names by which one object refers to another."""

import types
from collections import deque
from contextlib import suppress
from typing import Any

from .._native import variables

__all__ = ["attributes_of", "step_between", "variables_of"]

_FRAMES = {id(types.GeneratorType): "gi_frame", id(types.CoroutineType): "cr_frame"}


def variables_of(frame: types.FrameType) -> list[tuple[str, object]]:
    found = variables(frame)
    return list(frame.f_locals.items()) if found is None else found


def attributes_of(owner: object) -> dict[str, object]:
    """Without running any of the owner's code."""
    for base in type(owner).__mro__:
        descriptor = base.__dict__.get("__dict__")
        if isinstance(descriptor, types.GetSetDescriptorType | types.MemberDescriptorType):
            with suppress(AttributeError, TypeError):
                return descriptor.__get__(owner)  # type: ignore[no-any-return]
    return {}


def step_between(owner: Any, item: object) -> str:
    """How Python would spell the way from `owner` to `item`."""
    kind = type(owner)
    attributes = attributes_of(owner)
    if attributes is item or (issubclass(kind, type) and type(item) is dict):
        return ".__dict__"
    for name, value in list(attributes.items()):
        if value is item:
            return f".{name}"
    if issubclass(kind, dict):
        for key, value in list(dict.items(owner)):
            if value is item:
                plain = type(key) in (str, int)
                return f"[{key!r:.80}]" if plain else f"[<{type(key).__name__}>]"
    for sequence in list, tuple, deque:
        if issubclass(kind, sequence):
            for index, value in enumerate(list(sequence.__iter__(owner))):
                if value is item:
                    return f"[{index}]"
    if kind is types.FunctionType:
        for name in "__defaults__", "__kwdefaults__":
            if getattr(owner, name) is item:
                return f".{name}"
    if kind is types.CellType:
        return ""
    if issubclass(kind, BaseException) and type(item) is types.TracebackType:
        return ".__traceback__"
    if kind is types.TracebackType:
        return ".tb_next" if type(item) is kind else ".tb_frame"
    frame = getattr(owner, _FRAMES[id(kind)]) if id(kind) in _FRAMES else owner
    if type(frame) is types.FrameType:
        for name, value in variables_of(frame):
            if value is item:
                return f".<{frame.f_code.co_name}>.{name}"
    for base in kind.__mro__:
        for name, member in list(base.__dict__.items()):
            if isinstance(member, types.MemberDescriptorType):
                with suppress(AttributeError):
                    if member.__get__(owner) is item:
                        return f".{name}"
    return f".<{type(item).__name__}>"
