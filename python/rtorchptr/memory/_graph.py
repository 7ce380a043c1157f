"""The references between objects: those that the collector sees, and those inside torch."""

import functools
import gc
import inspect
import sys
import traceback
import types
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from .._native import MaybeOwned, TensorPtr
from ._names import attributes_of, step_between, variables_of

__all__ = ["Graph", "is_node", "roots"]

_LEAVES = frozenset(map(id, [str, bytes, int, float, bool, types.NoneType, types.CodeType]))
_OURS = __name__.rpartition(".")[0]


def roots() -> Iterator[tuple[str, object]]:
    """Every variable, with its name: those of running code first, then those of modules."""
    namespaces = []
    for frame in _frames():
        namespaces.append(("", frame.f_globals))
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            function = frame.f_code.co_qualname.rpartition("<locals>.")[2]
            yield from ((f"{function}().{name}", value) for name, value in variables_of(frame))
        else:
            namespaces.append(("", frame.f_locals))
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType):
            namespaces.append(("" if name == "__main__" else f"{name}.", attributes_of(module)))
    seen = set()
    for prefix, namespace in namespaces:
        if id(namespace) not in seen and isinstance(namespace, dict):
            seen.add(id(namespace))
            yield from ((f"{prefix}{name}", value) for name, value in list(namespace.items()))


def _frames() -> list[types.FrameType]:
    """Those of every thread, but for our own. Keeping one of those would make a cycle."""
    return [
        frame
        for innermost in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost)
        if frame.f_globals.get("__package__") != _OURS
    ]


def is_node(item: object) -> bool:
    """Whether it is a node of an autograd graph."""
    return _is_node_class(type(item))


def _is_node_class(kind: type) -> bool:
    return (
        issubclass(kind, torch._C._FunctionBase)
        or getattr(torch._C._functions, kind.__name__, None) is kind  # type: ignore[attr-defined]
        or (kind.__name__ == "CppFunction" and kind.__module__ == "builtins")
    )


@functools.lru_cache(1024)
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def _inside_tensor(tensor: torch.Tensor) -> Iterator[tuple[str, object]]:
    yield ".grad_fn", tensor.grad_fn
    if tensor.is_leaf or tensor.retains_grad:
        yield ".grad", tensor.grad
    if tensor.layout == torch.sparse_coo:
        with torch.no_grad():
            parts = tensor._indices(), tensor._values()
        yield from zip((".indices()", ".values()"), parts, strict=True)
    elif tensor.layout != torch.strided:
        yield ".values()", tensor.detach().values()


def _inside_node(node: Any) -> Iterator[tuple[str, object]]:
    # `_saved_` attributes would run hooks, and so recompute a checkpoint.
    for name in _saved_names(type(node)):  # type: ignore[arg-type]
        with suppress(RuntimeError):
            saved = getattr(node, name)
            for one in saved if isinstance(saved, tuple) else [saved]:
                yield f".{name.removeprefix('_raw')}", None if one is None else one.data
    if type(node).__name__ == "AccumulateGrad":
        yield ".variable", node.variable
    for index, (following, _) in enumerate(node.next_functions):
        yield f".next_functions[{index}][0]", following


def _inside_array(array: Any) -> Iterator[tuple[str, object]]:
    yield ".base", array.base
    if array.dtype == object:
        yield from ((f".flat[{index}]", item) for index, item in enumerate(array.flat))


def _inside_handle(handle: TensorPtr | MaybeOwned) -> Iterator[tuple[str, object]]:
    for step, item in _inside_tensor(handle.tensor()):
        yield f".tensor(){step}", item


def _opener(kind: type) -> Any:
    if issubclass(kind, torch.Tensor):
        return _inside_tensor
    if issubclass(kind, np.ndarray):
        return lambda array: _inside_array(np.asarray(array))
    if kind is TensorPtr or kind is MaybeOwned:
        return _inside_handle
    return _inside_node if _is_node_class(kind) else None


class Graph:
    """A breadth-first walk, which remembers the shortest way to each object."""

    def __init__(self) -> None:
        # By id: the object, the one before it, and the step between them if that is known.
        self._reached: dict[int, tuple[object, object, str | None]] = {}
        self._openers: dict[int, Any] = {}

    def __contains__(self, item: object) -> bool:
        return id(item) in self._reached

    def references(self, item: object) -> list[tuple[str | None, object]]:
        kind = type(item)
        if id(kind) not in self._openers:
            self._openers[id(kind)] = _opener(kind)
        found: dict[int, tuple[str | None, object]] = {
            id(other): (None, other) for other in gc.get_referents(item)
        }
        if opener := self._openers[id(kind)]:
            # A closed handle, a freed graph or an exotic tensor has nothing more to show.
            with suppress(RuntimeError, ValueError, TypeError):
                for step, other in opener(item):
                    found[id(other)] = step, other
        return list(found.values())

    def walk(
        self, starts: Iterable[tuple[str, object]], avoiding: Container[object] = ()
    ) -> Iterator[tuple[object, str | None, object]]:
        """Every reference from `starts` on: its owner or `None`, its step, and its target."""
        reached = self._reached
        pending: deque[tuple[object, Iterable[tuple[str | None, object]] | None]]
        pending = deque([(None, starts)])
        while pending:
            owner, steps = pending.popleft()
            for step, item in self.references(owner) if steps is None else steps:
                if id(type(item)) in _LEAVES or item in avoiding:
                    continue
                if id(item) not in reached:
                    reached[id(item)] = item, owner, step
                    pending.append((item, None))
                yield owner, step, item

    def route(self, owner: object, step: str | None, item: object) -> list[tuple[str, object]]:
        """The steps from a start to `item`, each with the object that it leads to."""
        route = []
        while owner is not None:
            route.append((step_between(owner, item) if step is None else step, item))
            item, owner, step = self._reached[id(owner)]
        return [(step or "", item), *reversed(route)]
