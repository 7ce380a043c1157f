"""`holders`: why some memory is alive."""

import gc
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from .._native import DataPtr, MaybeOwned, StoragePtr, TensorPtr
from ._graph import Graph, is_node, roots
from ._native import format_size
from ._records import Allocation

__all__ = ["Holder", "Holders", "holders"]

MAX_HOLDERS = 20
# A longer path is shown by its two ends.
MAX_STEPS = 16

Kind = Literal["variable", "view", "autograd", "cycle", "handle", "native"]
Route = list[tuple[str, object]]
Holdable = torch.Tensor | torch.UntypedStorage | TensorPtr | StoragePtr | MaybeOwned | Allocation

_HANDLES = TensorPtr, StoragePtr, MaybeOwned, DataPtr
_NAME = r"\['(\w+)'\]"


@dataclass(frozen=True, slots=True)
class Holder:
    """One reason why some memory is alive: the `path` that leads to it, and a `note` on that."""

    kind: Kind
    path: str
    note: str = ""

    def __str__(self) -> str:
        return f"{self.path}: {self.note}" if self.note else self.path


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


def holders_of_all(targets: Sequence[Holdable]) -> list[Holders]:
    spans = [_span_of(target) for target in targets]
    # A collection could free a cycle that is the answer.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return _search(spans)
    finally:
        if collecting:
            gc.enable()


def _span_of(target: Holdable) -> range:
    if isinstance(target, Allocation):
        return range(target.address, target.address + target.nbytes * target.alive)
    storage = StoragePtr(target)
    return range(storage.data_address, storage.data_address + storage.nbytes)


def _is_view(kind: type) -> bool:
    """Whether it is the class behind `to_numpy` and `to_memoryview`."""
    return kind.__name__ == "View" and kind.__module__ == "rtorchptr._native"


class _Matcher:
    """Finds the objects that own a share of some spans of memory."""

    def __init__(self, spans: list[range]) -> None:
        self._spans = spans
        self._owns_memory: dict[int, bool] = {}

    def positions(self, item: Any) -> list[int]:
        kind = type(item)
        if id(kind) not in self._owns_memory:
            owners = torch.Tensor, torch.UntypedStorage, *_HANDLES
            self._owns_memory[id(kind)] = issubclass(kind, owners) or _is_view(kind)
        if not self._owns_memory[id(kind)]:
            return []
        try:
            if _is_view(kind):
                address = np.asarray(item).ctypes.data
            else:
                address = item.address if kind is DataPtr else StoragePtr(item).data_address
        except (TypeError, ValueError, RuntimeError):
            # It is closed, or has no storage.
            return []
        return [position for position, span in enumerate(self._spans) if address in span]


def _search(spans: list[range]) -> list[Holders]:
    found = [Holders() for _ in spans]
    if not any(spans):
        return found
    graph, matcher = Graph(), _Matcher(spans)
    everything = gc.get_objects()
    for owner, step, item in graph.walk(roots()):
        for position in matcher.positions(item):
            if len(found[position]) < MAX_HOLDERS and position not in matcher.positions(owner):
                holder = _explain(graph.route(owner, step, item), spans[position])
                found[position] += [holder] * (holder not in found[position])
    if any(span and not reasons for span, reasons in zip(spans, found, strict=True)):
        # Our own frames and lists are among these, and refer to what was asked about.
        unnamed = (item for item in everything if item not in graph)
        _search_unnamed(unnamed, graph, matcher, spans, found)
    return found


def _search_unnamed(
    unnamed: Iterable[object],
    named: Graph,
    matcher: _Matcher,
    spans: list[range],
    found: list[Holders],
) -> None:
    """Explains the spans that no variable leads to."""
    referrers: dict[int, list[object]] = {}
    owners: dict[int, list[object]] = {}
    pending = list(unnamed)
    seen = set(map(id, pending))
    for item in pending:
        for position in matcher.positions(item):
            owners.setdefault(position, []).append(item)
        for _, other in named.references(item):
            if other not in named:
                referrers.setdefault(id(other), []).append(item)
                if id(other) not in seen:
                    seen.add(id(other))
                    pending.append(other)
    for position, span in enumerate(spans):
        if span and not found[position]:
            cycle = _cycle_above(owners.get(position, []), referrers)
            found[position].append(
                _explain_cycle(cycle, matcher, position, span, named)
                if cycle
                else Holder("native", "native code", "C++ or Rust has it, and no variable does")
            )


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


def _explain_cycle(
    cycle: list[object], matcher: _Matcher, position: int, span: range, named: Graph
) -> Holder:
    start = next((item for item in cycle if type(item) is not dict), cycle[0])
    graph = Graph()
    steps = graph.walk([(f"<{type(start).__name__}>", start)], avoiding=named)
    routes = (graph.route(*step) for step in steps if position in matcher.positions(step[2]))
    holder = _explain(next(routes, [(f"<{type(start).__name__}>", start)]), span)
    note = "a reference cycle that no variable leads to, which gc.collect() may free"
    return Holder("cycle", holder.path, "; ".join(filter(None, [note, holder.note])))


def _explain(route: Route, span: range) -> Holder:
    last_step, item = route[-1]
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
    path = _spell(route[:-1] if last_step == ".base" else route)
    if isinstance(item, torch.Tensor) and (used := item.numel() * item.element_size()) < len(span):
        usage = f"{format_size(used)} of {format_size(len(span))} in use"
        return Holder("view", path, f"a view with {usage}")
    return Holder("variable", path)


def _spell(route: Route) -> str:
    steps = [step for step, _ in route]
    if len(steps) > MAX_STEPS:
        steps[MAX_STEPS // 2 : -MAX_STEPS // 2] = [" ... "]
    path = re.sub(rf"\.__dict__{_NAME}", r".\1", "".join(steps))
    return re.sub(rf"\._(?:modules|parameters|buffers){_NAME}", r".\1", path)
