"""`holders`: why one thing is alive."""

import sys
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import torch

from ..._native import DataPtr, MaybeOwned, StoragePtr, TensorPtr, WeakStoragePtr, WeakTensorPtr
from .._record.ranks import ranks_for
from .._record.records import Allocation
from .notes import IN_NATIVE, in_a_cycle, meaning_of, views
from .paths import NATIVE, Paths, collector_off

__all__ = ["Holder", "Holders", "holders"]

MAX_HOLDERS = 20

HolderKind = Literal["variable", "view", "autograd", "cycle", "handle", "native"]

_HANDLES = TensorPtr, StoragePtr, MaybeOwned, DataPtr
_OWNERS = torch.Tensor, torch.UntypedStorage, TensorPtr, StoragePtr, MaybeOwned
_NODES = "node", "node object"


@dataclass(frozen=True, slots=True)
class Holder:
    """One reason why something is alive: the `path` that leads to it, and a `note` on that."""

    kind: HolderKind
    path: str
    note: str = ""

    def __str__(self) -> str:
        return f"{self.path}: {self.note}" if self.note else self.path


class Holders(list[Holder]):
    """A list that prints a holder on each line."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "nothing"


def holders(x: object, /) -> Holders:
    """Why an object is alive, such as a model that will not go away. It follows a weak reference.

    For a tensor, a storage, a handle or an entry of a report, it is why that memory is alive. It
    searches from every variable of every thread, and gives up to 20 holders, nearest first.

    >>> weights = torch.ones(8, requires_grad=True)
    >>> with rp.memory.track() as report:
    ...     history = {"loss": weights.exp().sum()}
    >>> rp.memory.holders(report.live[0])
    history['loss'].grad_fn: an autograd graph, in which ExpBackward0 saved it as result
    """
    if issubclass(type(x), (weakref.ref, WeakTensorPtr, WeakStoragePtr)):
        x = _strong(x)
        if x is None:
            return Holders()
    if type(x) is Allocation and not x.alive:
        return Holders()
    address = _address(x)
    with collector_off():
        paths = Paths(ranks_for(sys._getframe(1).f_code.co_filename), 0 if address else id(x))
        vertex, nbytes = paths.heap.target, 0
        for block, _, _, start, size, _, _ in paths.heap.blocks() if address else ():
            if start <= address < start + size:
                vertex, nbytes = block, size
        found = _Search(paths, nbytes).holders_of(vertex, id(x)) if vertex else []
    return Holders(found or [Holder("native", NATIVE, IN_NATIVE)])


def _strong(weak: Any) -> object:
    return weakref.ref.__call__(weak) if issubclass(type(weak), weakref.ref) else weak.lock()


def _address(x: Any) -> int:
    """Of the memory that `x` stands for, or 0."""
    if type(x) is Allocation:
        return x.address
    # A tensor may have no storage, as a sparse one has not.
    with suppress(RuntimeError, TypeError, ValueError):
        if issubclass(type(x), _OWNERS):
            return StoragePtr(x).data_address or 0
    return 0


class _Search:
    """For a block of `nbytes`, or for an object if that is 0."""

    def __init__(self, paths: Paths, nbytes: int) -> None:
        self._paths, self._heap, self._nbytes = paths, paths.heap, nbytes

    def holders_of(self, target: int, asked: int) -> list[Holder]:
        """Those of the very object with the id `asked` come first."""
        heap = self._heap
        edges = sorted(
            heap.references(target), key=lambda it: heap.thing(heap.edge(it)[1])[1] != asked
        )
        found = [self._explain(edge) for edge in edges[: 50 * MAX_HOLDERS]]
        # Python's stack and the caller's own arguments would be given as native code.
        named = [it for it in found if it.kind != "native"]
        found = named or [it for it in found if it.path != NATIVE]
        if not self._nbytes and (cycle := self._paths.cycle(target)):
            found.append(Holder("cycle", self._paths.anonymous(target), in_a_cycle(*cycle)))
        # Paths that can be typed come first.
        found.sort(key=lambda it: (it.kind == "cycle", "<" in it.path))
        return list(dict.fromkeys(found))[:MAX_HOLDERS]

    def _handle(self, vertex: int | None) -> str:
        """A note, if one of ours is on the way from an owner to its bytes."""
        while vertex and self._nbytes:
            kind = type(self._heap.thing(vertex)[2])
            if any(kind is it for it in _HANDLES):
                return f"an rtorchptr.{kind.__name__}"
            if kind.__module__ == "rtorchptr._native":
                return "a view from rtorchptr.to_numpy or to_memoryview"
            vertex = self._heap.beneath(vertex)
        return ""

    def _explain(self, edge: int) -> Holder:
        source, vertex, how, _, _ = self._heap.edge(edge)
        anchor = source and self._heap.anchor(source)
        kind: HolderKind = "variable"
        if anchor and self._heap.thing(anchor)[0] in _NODES:
            kind, path, own = "autograd", self._paths.to(anchor), self._in_graph(edge)
        else:
            path, own = self._paths.along(edge), self._handle(vertex)
            if own:
                kind = "handle"
            elif 0 < (used := self._heap.nbytes(vertex)) < self._nbytes:
                kind, own = "view", views(used, self._nbytes, 1)
        meaning = meaning_of(path.pattern, self._paths)
        if path.pattern.origin != "variable":
            kind = "cycle" if path.pattern.origin == "cycle" else "native"
        if how == "native" and not self._nbytes:
            return Holder("native", NATIVE, IN_NATIVE)
        shown = path.up_to(meaning.row) if meaning.row.role == "cache" else path
        return Holder(kind, str(shown), "; ".join(filter(None, [*meaning.notes, own])))

    def _in_graph(self, edge: int) -> str:
        edges = [edge]
        while self._heap.thing(source := self._heap.edge(edges[0])[0])[0] not in _NODES:
            edges.insert(0, self._heap.last(source))
        inside = "".join(self._paths.step(it).text for it in edges)
        saved = inside.removeprefix("._saved_")
        what = f"saved it as {saved}" if saved != inside else f"has it as {inside[1:]}"
        return f"an autograd graph, in which {self._paths.class_of(source)} {what}"
