"""The names by which one object refers to another. None of the objects' own code runs."""

import functools
import itertools
import types
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from torch.nn import Module

from ..._frames import variables_of

__all__ = [
    "HIDDEN",
    "Spelling",
    "Step",
    "attribute",
    "attributes_of",
    "class_name",
    "item",
    "plain",
    "slots_of",
    "steps_from",
]

# The keys of a dictionary fold into `[*]` once so many of its values are of one class.
LEAST_ALIKE = 4

# How to spell the step to a container's item, from its key or its index.
Spelling = Callable[[Any], "Step"]


class Step(NamedTuple):
    """One part of a path, such as `.cache` or `[3]`."""

    text: str
    # What it has in common with like steps.
    pattern: str
    # What it leads to, if that is part of a module: a layer, parameters or buffers.
    role: str = ""
    # For the items of what it leads to, where those are not spelt as items.
    inside: Spelling | None = None


_Reference = tuple[object, Step]
# One that nobody types, such as that from a closure's cell to its value.
HIDDEN: Step = Step("", "")

_KEY = Step(".keys()", ".keys()")
_COLLECTIONS: tuple[Any, ...] = list, tuple, deque, set, frozenset
_MEMBERS = {"_modules": "layer", "_parameters": "parameters", "_buffers": "buffers"}
_FRAMES = {
    id(types.GeneratorType): "gi_frame",
    id(types.CoroutineType): "cr_frame",
    id(types.AsyncGeneratorType): "ag_frame",
}
_LITERALS = frozenset(map(id, [str, bytes, int, float, bool, types.NoneType]))
_EXCEPTION_PARTS = "__traceback__", "__context__", "__cause__", "args"


def plain(text: str, inside: Spelling | None = None) -> Step:
    return Step(text, text, inside=inside)


def item(key: object) -> Step:
    is_literal = id(type(key)) in _LITERALS and not (type(key) is int and key.bit_length() > 200)
    return Step(f"[{key!r:.80}]" if is_literal else "[*]", "[*]")


def _field(key: str) -> Step:
    return plain(f"[{key!r:.80}]")


def attribute(name: object) -> Step:
    is_typable = type(name) is str and name.isidentifier()
    return plain(f".{name}" if is_typable else f".__dict__{item(name).text}")


def _member(role: str, name: object) -> Step:
    if type(name) is str and name.isidentifier():
        return Step(f".{name}", f".{name}", role)
    return Step(
        f"[{name}]" if type(name) is str and name.isdigit() else item(name).text, "[*]", role
    )


def _module_attribute(name: object) -> Step:
    role = _MEMBERS.get(name) if type(name) is str else None
    return plain("", functools.partial(_member, role)) if role else attribute(name)


def _inside(code: types.CodeType) -> str:
    return f".<{code.co_name.strip('<>')}>"


def class_name(kind: type) -> str:
    return str(type.__dict__["__name__"].__get__(kind))


def attributes_of(owner: object) -> dict[str, object]:
    for base in type(owner).__mro__:
        descriptor = base.__dict__.get("__dict__")
        if isinstance(descriptor, types.GetSetDescriptorType | types.MemberDescriptorType):
            with suppress(AttributeError, TypeError):
                return descriptor.__get__(owner)  # type: ignore[no-any-return]
    return {}


def slots_of(kind: type) -> list[types.MemberDescriptorType]:
    members = (it for base in kind.__mro__ for it in list(base.__dict__.values()))
    return [it for it in members if type(it) is types.MemberDescriptorType]


def steps_from(
    owner: Any,
    spell: Spelling | None,
    slots: Iterable[types.MemberDescriptorType],
    wanted: Container[int],
) -> dict[int, list[Step]]:
    """The steps from `owner` to each object whose id is wanted."""
    steps: dict[int, list[Step]] = {}
    parts = () if type(owner) is dict else _parts(owner, slots, wanted)
    for value, step in itertools.chain(_items(owner, spell, wanted), parts):
        steps.setdefault(id(value), []).append(step)
    return steps


def _items(owner: Any, spell: Spelling | None, wanted: Container[int]) -> Iterator[_Reference]:
    kind = type(owner)
    if issubclass(kind, dict):
        # In one step, since another thread may be changing it.
        entries = list(dict.items(owner))
        found = [entry for entry in entries if id(entry[1]) in wanted]
        alike = Counter(id(type(it)) for _, it in found) if len(found) >= LEAST_ALIKE else {}
        for key, value in found:
            is_field = type(key) is str and alike.get(id(type(value)), 0) < LEAST_ALIKE
            yield value, (spell or (_field if is_field else item))(key)
        yield from [(key, _KEY) for key, _ in entries if id(key) in wanted]
    elif issubclass(kind, _COLLECTIONS):
        base = next(it for it in _COLLECTIONS if issubclass(kind, it))
        name = _index_spelling(kind)
        for index, value in enumerate(list(base.__iter__(owner))):
            if id(value) in wanted:
                yield value, name(index)


def _index_spelling(kind: type) -> Spelling:
    if issubclass(kind, set | frozenset):
        return lambda _: plain("[*]")
    fields = next((vars(it)["_fields"] for it in kind.__mro__ if "_fields" in vars(it)), None)
    return (
        (lambda at: attribute(fields[at]) if at < len(fields) else item(at))
        if type(fields) is tuple
        else item
    )


def _parts(
    owner: Any, slots: Iterable[types.MemberDescriptorType], wanted: Container[int]
) -> Iterator[_Reference]:
    kind, attributes = type(owner), attributes_of(owner)
    spell = _module_attribute if issubclass(kind, Module) else attribute
    # An instance may have its attributes itself, or in a dictionary.
    yield attributes, plain("", spell)
    yield from ((it, spell(name)) for name, it in list(attributes.items()) if id(it) in wanted)
    if kind is types.FunctionType:
        names = owner.__code__.co_freevars
        yield owner.__closure__, plain(_inside(owner.__code__), lambda at: attribute(names[at]))
        for name in "__defaults__", "__kwdefaults__":
            yield getattr(owner, name), attribute(name)
    elif issubclass(kind, BaseException):
        for name in _EXCEPTION_PARTS:
            yield BaseException.__dict__[name].__get__(owner), attribute(name)
    elif kind is types.TracebackType:
        yield from [(owner.tb_next, HIDDEN), (owner.tb_frame, HIDDEN)]
    frame = getattr(owner, _FRAMES[id(kind)]) if id(kind) in _FRAMES else owner
    if type(frame) is types.FrameType:
        yield frame.f_back, HIDDEN
        for name, value in variables_of(frame):
            yield value, plain(f"{_inside(frame.f_code)}.{name}")
    for slot in slots:
        with suppress(AttributeError):
            yield slot.__get__(owner), attribute(slot.__name__)
