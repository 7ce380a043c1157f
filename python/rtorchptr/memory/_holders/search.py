"""`holders`: why some memory is alive."""

import functools
import gc
import re
import types
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from ..._native import DataPtr, MaybeOwned, StoragePtr, TensorPtr, WeakStoragePtr, WeakTensorPtr
from .._native import format_size, objects
from .._record.records import Allocation
from .graph import Graph, Route, is_node

__all__ = ["Holder", "Holders", "holders"]

MAX_HOLDERS = 20
# A longer path is shown by its two ends.
MAX_STEPS = 16

Kind = Literal["variable", "view", "autograd", "cycle", "handle", "native"]
Holdable = (
    torch.Tensor
    | torch.UntypedStorage
    | TensorPtr
    | StoragePtr
    | MaybeOwned
    | WeakTensorPtr
    | WeakStoragePtr
    | Allocation
)

_HANDLES = TensorPtr, StoragePtr, MaybeOwned, DataPtr
_OWNERS = torch.Tensor, torch.UntypedStorage, *_HANDLES
_LRU_CACHE = type(functools.cache(int))
_UNCAUGHT = "sys.last_value", "sys.last_exc", "sys.last_traceback"
_NAME = r"\['(\w+)'\]"


@dataclass(frozen=True, slots=True)
class Holder:
    """One reason why some memory is alive: the `path` that leads to it, and a `note` on that."""

    kind: Kind
    path: str
    note: str = ""

    def __str__(self) -> str:
        return f"{self.path}: {self.note}" if self.note else self.path


_NATIVE = Holder("native", "native code", "C++, Rust or a running expression has it")


class Holders(list[Holder]):
    """A list that prints a holder on each line."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "nothing"


def holders(x: Holdable, /) -> Holders:
    """Why the memory of a tensor, a storage, a handle or an entry of a report is alive.

    It searches from every variable of every thread, and gives up to 20 holders, nearest first.

    >>> weights = torch.ones(8, requires_grad=True)
    >>> with rp.memory.track() as report:
    ...     history = {"loss": weights.exp().sum()}
    >>> rp.memory.holders(report.live[0])
    history['loss'].grad_fn: an autograd graph, in which ExpBackward0 saved it as result
    """
    return holders_of_all([x])[0]


def holders_of_all(
    targets: Sequence[Holdable | range], only_in: Callable[[str], bool] | None = None
) -> list[Holders]:
    """With `only_in` it is quick, and starts only from running code and from those files."""
    spans = [_span_of(target) for target in targets]
    # A collection could free a cycle that is the answer.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return _search(spans, only_in)
    finally:
        if collecting:
            gc.enable()


def _span_of(target: Holdable | range) -> range:
    if isinstance(target, range):
        return target
    if isinstance(target, WeakTensorPtr | WeakStoragePtr):
        return range(0) if (strong := target.lock()) is None else _span_of(strong)
    if isinstance(target, Allocation):
        return range(target.address, target.address + target.nbytes * target.alive)
    storage = StoragePtr(target)
    if not storage.data_address:
        return range(0)
    return range(storage.data_address, storage.data_address + storage.nbytes)


def _is_view(kind: type) -> bool:
    """Whether it is the class behind `to_numpy` and `to_memoryview`."""
    return kind.__name__ == "View" and kind.__module__ == "rtorchptr._native"


def _owns_memory(kind: type) -> bool:
    return issubclass(kind, _OWNERS) or _is_view(kind)


def _address(item: Any) -> int:
    """Of the memory that `item` owns a share of, or 0."""
    kind = type(item)
    # It may be closed, have no storage, or be a subclass that raises.
    with suppress(Exception):
        if _is_view(kind):
            return np.asarray(item).ctypes.data
        if issubclass(kind, torch.Tensor) and item.is_mkldnn:
            return int(torch.ops.mkldnn.data_ptr(item))
        if issubclass(kind, _OWNERS):
            return int(item.address if kind is DataPtr else StoragePtr(item).data_address)
    return 0


def _search(spans: list[range], only_in: Callable[[str], bool] | None) -> list[Holders]:
    found = [Holders() for _ in spans]
    if not any(spans):
        return found
    everything, graph = [] if only_in else objects(), Graph(_owns_memory)
    for owner, step, item in graph.from_variables(only_in or (lambda _: True)):
        address = _address(item)
        for span, reasons in zip(spans, found, strict=True):
            if address in span and len(reasons) < MAX_HOLDERS and _address(owner) not in span:
                holder = _in_words(graph.route(owner, step, item), span)
                if holder not in reasons:
                    reasons.append(holder)

    referrers, owners = _among_unnamed([item for item in everything if item not in graph], graph)
    for span, reasons in zip(spans, found, strict=True):
        # Paths that can be typed come first.
        reasons.sort(key=lambda holder: "<" in holder.path)
        if cycle := _cycle_above([item for item in owners if _address(item) in span], referrers):
            reasons[MAX_HOLDERS - 1 :] = [_explain_cycle(cycle, span, graph)]
        elif span and not reasons and not only_in:
            reasons.append(_NATIVE)
    return found


def _among_unnamed(
    unnamed: list[object], named: Graph
) -> tuple[dict[int, list[object]], list[object]]:
    """Who refers to what where no variable leads, and the owners of memory that are met there."""
    referrers: dict[int, list[object]] = {id(item): [] for item in unnamed}
    owners = {}
    for item in unnamed:
        for _, other in named.references(item):
            if _owns_memory(type(other)):
                owners[id(other)] = other
            elif other in named:
                continue
            if id(other) not in referrers and other not in named:
                unnamed.append(other)
            referrers.setdefault(id(other), []).append(item)
    return referrers, list(owners.values())


def _cycle_above(owners: list[object], referrers: dict[int, list[object]]) -> list[object]:
    """The members of a cycle that leads to one of `owners`, by a depth-first search upwards."""
    finished: set[int] = set()
    trail: dict[int, object] = {}
    stack = [iter(owners)]
    while stack:
        for item in stack[-1]:
            if id(item) in trail:
                return list(trail.values())[list(trail).index(id(item)) :]
            if id(item) not in finished:
                trail[id(item)] = item
                stack.append(iter(referrers.get(id(item), ())))
                break
        else:
            stack.pop()
            finished.update([trail.popitem()[0]] if trail else [])
    return []


def _explain_cycle(cycle: list[object], span: range, named: Graph) -> Holder:
    member = next((item for item in cycle if type(item) is not dict), cycle[0])
    start, graph = (f"<{type(member).__name__}>", member), Graph(_owns_memory, outside=named)
    routes = (graph.route(*step) for step in graph.walk([start]) if _address(step[2]) in span)
    holder = _explain(next(routes, [start]), span)
    note = "a reference cycle that no variable leads to, which gc.collect() may free"
    return Holder("cycle", holder.path, "; ".join(filter(None, [note, holder.note])))


def _in_words(route: Route, span: range) -> Holder:
    """The inside of a cache or of a traceback makes a path that nobody could follow."""
    holder = _explain(route, span)
    for position, (_, passed) in enumerate(route):
        path = holder.path
        if type(passed) is _LRU_CACHE:
            path = _spell(route[: position + 1])
            note = (
                "the cache of an lru_cache has it, as an argument or a result, until cache_clear()"
            )
        elif issubclass(type(passed), BaseException | types.TracebackType) and (
            frames := [at for at, step in enumerate(route) if type(step[1]) is types.FrameType]
        ):
            inside = _explain(route[frames[-1] + 1 :], span).path
            variable = re.sub(r"^\.<(.*?)>\.", r"\1().", inside)
            if route[0][0] in _UNCAUGHT:
                path = route[0][0]
            note = f"an exception, whose traceback keeps the variable {variable}"
        else:
            continue
        return Holder(holder.kind, path, "; ".join(filter(None, [note, holder.note])))
    return holder


def _explain(route: Route, span: range) -> Holder:
    item = route[-1][1]
    nodes = [position for position, (_, passed) in enumerate(route) if is_node(passed)]
    if nodes:
        node, rest = route[nodes[-1]][1], _spell(route[nodes[-1] + 1 :])
        what = f"saved it as {rest[8:]}" if rest.startswith("._saved_") else f"has it as {rest[1:]}"
        note = f"an autograd graph, in which {type(node).__name__} {what}"
        return Holder("autograd", _spell(route[: nodes[0] + 1]), note)
    if _is_view(type(item)):
        views = [at for at, step in enumerate(route) if type(step[1]) in (np.ndarray, memoryview)]
        path = _spell(route[: views[-1] + 1] if views else route)
        return Holder("handle", path, "a view from rtorchptr.to_numpy or to_memoryview")
    if isinstance(item, _HANDLES):
        return Holder("handle", _spell(route), f"an rtorchptr.{type(item).__name__}")
    # An array is the holder, and not what it is a view of.
    while route[-1][0] == ".base":
        route = route[:-1]
    path, item = _spell(route), route[-1][1]
    used = item.nbytes if isinstance(item, np.ndarray) else len(span)
    if isinstance(item, torch.Tensor):
        used = item.numel() * item.element_size()
    if used < len(span):
        usage = f"{format_size(used)} of {format_size(len(span))} in use"
        return Holder("view", path, f"a view with {usage}")
    return Holder("variable", path)


def _spell(route: Route) -> str:
    steps = [step for step, _ in route]
    if len(steps) > MAX_STEPS:
        steps[MAX_STEPS // 2 : -MAX_STEPS // 2] = [" ... "]
    path = re.sub(rf"\.__dict__{_NAME}", r".\1", "".join(steps))
    path = re.sub(r"\._modules\['(\d+)'\]", r"[\1]", path)
    return re.sub(rf"\._(?:modules|parameters|buffers){_NAME}", r".\1", path)
