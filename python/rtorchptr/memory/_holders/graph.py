"""The references between objects: those that the collector sees, and those inside torch."""

import functools
import gc
import inspect
import itertools
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from ..._native import MaybeOwned, TensorPtr
from .._native import saved_tensors
from .names import attributes_of, step_between, variables_of

__all__ = ["Graph", "Route", "is_node"]

_DESCRIPTORS = types.MethodDescriptorType, types.WrapperDescriptorType, types.GetSetDescriptorType
_LEAVES = frozenset(
    map(id, [str, bytes, int, float, bool, types.NoneType, types.CodeType, *_DESCRIPTORS])
)
_PLAIN = frozenset(map(id, [dict, type, types.FunctionType, types.CellType, property]))
# How one object leads to another, if that is known yet, and the other.
Step = tuple[str | None, object]
Route = list[tuple[str, object]]

_INDICES = {
    **dict.fromkeys([torch.sparse_csr, torch.sparse_bsr], ("crow_indices", "col_indices")),
    **dict.fromkeys([torch.sparse_csc, torch.sparse_bsc], ("ccol_indices", "row_indices")),
}
_OURS = "rtorchptr.memory", "rtorchptr._patches"


def _roots(is_wanted: Callable[[str], bool]) -> tuple[list[Step], list[Step], list[object]]:
    """Every variable, those of running code first, and the namespaces that they are in.

    Of a file that is not wanted only the running code's are given, in a second list.
    """
    variables: list[Step] = []
    others: list[Step] = []
    namespaces: dict[int, tuple[str, Any]] = {}
    for frame in _frames():
        if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
            function = frame.f_code.co_qualname.rpartition("<locals>.")[2]
            chosen = variables if is_wanted(frame.f_code.co_filename) else others
            chosen += [(f"{function}().{name}", value) for name, value in variables_of(frame)]
        else:
            namespaces[id(frame.f_locals)] = "", frame.f_locals
        namespaces[id(frame.f_globals)] = "", frame.f_globals
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType):
            namespace = attributes_of(module)
            namespaces[id(namespace)] = (
                "" if name in ("__main__", "__mp_main__") else f"{name}.",
                namespace,
            )
    plain = [entry for entry in namespaces.values() if type(entry[1]) is dict]
    for prefix, namespace in plain:
        if is_wanted(str(namespace.get("__file__", "" if not prefix else "<frozen "))):
            variables += [(f"{prefix}{name}", value) for name, value in list(namespace.items())]
    return variables, others, [namespace for _, namespace in plain]


def _frames() -> list[types.FrameType]:
    """Those of every thread, but for our own. Keeping one of those would make a cycle."""
    return [
        frame
        for innermost in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(innermost)
        if not str(frame.f_globals.get("__name__")).startswith(_OURS)
    ]


def is_node(item: object) -> bool:
    """Whether it is a node of an autograd graph."""
    return _is_node_class(type(item))


def _is_node_class(kind: type) -> bool:
    return (
        issubclass(kind, torch._C._FunctionBase)
        or getattr(torch._C._functions, kind.__name__, None) is kind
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
        for part in "values", *_INDICES.get(tensor.layout, ()):
            yield f".{part}()", getattr(tensor.detach(), part)()


def _inside_node(node: Any) -> Iterator[tuple[str, object]]:
    # `_saved_` attributes would run hooks, and so recompute a checkpoint.
    for name in _saved_names(type(node)):  # type: ignore[arg-type]
        with suppress(RuntimeError):
            yield from ((f".{name.removeprefix('_raw')}", one) for one in saved_tensors(node, name))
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
    """A breadth-first walk, which remembers the shortest way to each object.

    Types are known by their ids, since hashing one can run its metaclass's code.
    """

    def __init__(self, is_wanted: Callable[[type], bool], outside: "Graph | None" = None) -> None:
        self._is_wanted = is_wanted
        # By id: the object, the one before it, and the step between them. The graph counts as
        # reached, or a search that came upon it would go through all of these too.
        self._reached: dict[int, tuple[object, object, str | None]] = {id(self): (None, None, "")}
        self._reached |= outside._reached if outside else {}
        self._openers: dict[int, Any] = {}

    def __contains__(self, item: object) -> bool:
        return id(item) in self._reached

    def references(self, item: object) -> list[Step]:
        kind = type(item)
        referents = gc.get_referents(item)
        if kind is list or kind is tuple:
            referents.reverse()
        steps: list[Step] = [(None, it) for it in referents if id(type(it)) not in _LEAVES]
        if id(kind) not in self._openers:
            self._openers[id(kind)] = _opener(kind)
        if opener := self._openers[id(kind)]:
            named = []
            # A closed handle or a freed graph has nothing more to show. A subclass may answer
            # questions about its layout in Python, and raise anything.
            with suppress(Exception):
                for step in opener(item):
                    named.append(step)
            return named + steps
        return steps

    def from_variables(
        self, is_wanted: Callable[[str], bool]
    ) -> Iterator[tuple[object, str | None, object]]:
        variables, others, namespaces = _roots(is_wanted)
        self._reached |= {id(namespace): (namespace, None, "") for namespace in namespaces}
        return itertools.chain(self.walk(variables), self.walk(others))

    def walk(self, starts: list[Step]) -> Iterator[tuple[object, str | None, object]]:
        """Each reference to an object of a wanted type: its owner or `None`, a step, and it."""
        reached = self._reached
        # The types that are not wanted.
        dull: set[int] = set()
        owners: list[object] = [None]
        for owner in owners:
            if owner is None:
                steps = starts
            elif id(type(owner)) in _PLAIN:
                # Most of the heap is these, and most of what they refer to has been seen.
                steps = [
                    (None, it)
                    for it in gc.get_referents(owner)
                    if (kind := id(type(it))) not in _LEAVES
                    and (kind not in dull or id(it) not in reached)
                ]
            else:
                steps = self.references(owner)
            for step, item in steps:
                if item is not None and id(item) not in reached:
                    reached[id(item)] = item, owner, step
                    owners.append(item)
                if id(type(item)) not in dull:
                    if self._is_wanted(type(item)):
                        yield owner, step, item
                    else:
                        dull.add(id(type(item)))

    def route(self, owner: object, step: str | None, item: object) -> Route:
        """The steps from a start to `item`, each with the object that it leads to."""
        route = []
        while owner is not None:
            route.append((step or step_between(owner, item), item))
            item, owner, step = self._reached[id(owner)]
        return [(step or "", item), *reversed(route)]
