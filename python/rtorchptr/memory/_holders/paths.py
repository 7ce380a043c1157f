"""A snapshot's graph, and its paths as the user would type them."""

import functools
import gc
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from ... import _patches
from .._native import Heap
from .._record.ranks import Ranks
from .names import HIDDEN, Step, class_name, item, plain, slots_of, steps_from
from .records import printable
from .roots import PASSING, Roots

__all__ = ["NATIVE", "ROOT", "Path", "Paths", "Pattern", "collector_off", "common"]

ROOT = 0
NATIVE = "native code"
# Paths are alike if their first so many steps are. A longer one is shown by its two ends.
MAX_STEPS = 16

# By the id of a class, or by the heap's word for a vertex.
_ROLES: dict[int | str, str] = {
    id(type(functools.cache(int))): "cache",
    id(types.TracebackType): "traceback",
    "module": "module",
    "optimiser": "optimiser",
    "node": "node",
    "node object": "node",
}
# Steps from these are not shown, and nor are those from the buffer that a memoryview manages.
_SEE_THROUGH = "cell", "memoryview", "managedbuffer"
_collector_pauses: list[None] = []
_FIXED_STEPS = {"bytes": HIDDEN, "next": HIDDEN, "base": plain("._base")}


@dataclass(eq=False, slots=True)
class Pattern:
    """What like paths have in common. There is one object for each."""

    before: "Pattern | None"
    text: str
    # What they lead to, where that decides their row.
    role: str
    depth: int
    # How they start: "variable", "cycle" or "native"; and the vertex where the first did.
    origin: str
    start: int

    def lineage(self) -> list["Pattern"]:
        """Its beginnings, shortest first, and then itself."""
        return [*self.before.lineage(), self] if self.before else [self]


@dataclass(eq=False, slots=True)
class Path:
    """A step, after another path."""

    before: "Path | None"
    text: str
    pattern: Pattern
    # Of a path that is longer than its pattern, the beginning that is not.
    head: "Path | None" = None

    def up_to(self, pattern: Pattern) -> "Path":
        path = self.head or self
        while path.before and path.pattern is not pattern:
            path = path.before
        return path

    def steps(self) -> list[str]:
        steps, path = [self.text], self
        while path.before:
            steps.append((path := path.before).text)
        return steps[::-1]

    def covers(self, other: "Path") -> bool:
        """Whether the other is this, one of the items that this stands for, or goes on from
        there."""
        own, others = self.steps(), (other.head or other).steps()
        pairs = zip(own, others, strict=False)
        return len(own) <= len(others) and all(
            a == b or (a == "[*]" and b[0] == "[") for a, b in pairs
        )

    def __str__(self) -> str:
        return _join(self.steps())


def _join(steps: list[str]) -> str:
    if steps[0] == NATIVE and len(steps) > 1:
        steps[0] = "<Tensor>"
    if len(steps) > MAX_STEPS:
        steps[MAX_STEPS // 2 : -MAX_STEPS // 2] = [" ... "]
    return printable("".join(steps))


def common(first: Path, second: Path) -> Path:
    """Two paths of one pattern as one, with `[*]` where they differ."""
    if first is second:
        return first
    before = first.before and second.before and common(first.before, second.before)
    text = first.text if first.text == second.text else first.pattern.text
    is_same = before is first.before and text == first.text
    return first if is_same else Path(before, text, first.pattern)


@contextmanager
def collector_off() -> Iterator[None]:
    """A collection could free a cycle that is the answer."""
    if not gc.isenabled():
        yield
        return
    _patches.in_forked_children(_resume_collector)
    try:
        _collector_pauses.append(None)
        gc.disable()
        yield
    finally:
        _resume_collector()


def _resume_collector() -> None:
    """Also in a child that another thread has forked meanwhile."""
    if _collector_pauses:
        gc.enable()
        _collector_pauses.clear()


class Paths:
    """It keeps alive all that leads to memory, or to the object whose id is `target`. Use it with
    the collector off."""

    def __init__(
        self, ranks: Ranks, target: int = 0, failed: types.TracebackType | None = None
    ) -> None:
        roots = Roots(ranks, failed)
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self.heap = Heap(
                roots.values,
                roots.ours,
                roots.in_other_threads,
                roots.namespaces,
                target,
                roots.complete,
            )
        self._variables, self._wanted = roots.variables, self.heap.addresses()
        self._patterns: dict[tuple[Pattern | None, str, str, str], Pattern] = {}
        # By vertex, and by edge.
        self._paths: dict[int, Path] = {}
        self._steps: dict[int, Step] = {}
        self._unused_steps: dict[int, dict[int, list[Step]]] = {}
        # By the id of a class, since hashing one can run its metaclass's code.
        self._slots: dict[int, list[types.MemberDescriptorType]] = {}

    def to(self, vertex: int) -> Path:
        """The best path to a vertex."""
        missing, at = [], vertex
        while at != ROOT and at not in self._paths:
            missing.append((at, edge := self.heap.last(at)))
            at = self.heap.edge(edge)[0]
        for at, edge in reversed(missing):
            self._paths[at] = self.along(edge)
        return self._paths[vertex]

    def along(self, edge: int) -> Path:
        """The best path that ends with an edge."""
        source, vertex, how, number, _ = self.heap.edge(edge)
        word, _, thing = self.heap.thing(vertex)
        role = _ROLES.get(id(type(thing))) or _ROLES.get(word, "")
        if source == ROOT:
            text = self._variables[number][0] if how == "variable" else self.anonymous(vertex, how)
            return Path(None, text, self._pattern(None, text, role, how, vertex))
        before = self.to(source)
        step, last = self.step(edge), before.pattern
        if last.depth == MAX_STEPS:
            return Path(before, step.text, last, before.head or before) if step.text else before
        if step.text:
            role = step.role or ("gradients" if how == ".grad" else role)
            pattern = self._pattern(last, step.pattern, role, last.origin, last.start)
            return Path(before, step.text, pattern)
        if not role or last.role:
            return before
        # A variable in a cell stands for what the cell has.
        pattern = self._pattern(last.before, last.text, role, last.origin, last.start)
        return Path(before.before, before.text, pattern)

    def _pattern(
        self, before: Pattern | None, text: str, role: str, origin: str, start: int
    ) -> Pattern:
        if (known := self._patterns.get(key := (before, text, role, origin))) is None:
            depth = before.depth + 1 if before else 1
            known = self._patterns[key] = Pattern(before, text, role, depth, origin, start)
        return known

    def is_passing(self, edge: int) -> bool:
        """Whether it is a variable of a library's inner call, which will soon have gone."""
        _, _, how, number, _ = self.heap.edge(edge)
        return how == "variable" and self._variables[number][1] == PASSING

    def anonymous(self, vertex: int, origin: str = "cycle") -> str:
        """The name of something that no variable leads to."""
        word, _, thing = self.heap.thing(vertex)
        if origin == "native" and word in ("tensor", "bytes"):
            return NATIVE
        return f"<{self.class_of(vertex) if thing is not None else word}>"

    def class_of(self, vertex: int) -> str:
        word, _, thing = self.heap.thing(vertex)
        return word if thing is None else class_name(thing if word == "node" else type(thing))

    def step(self, edge: int) -> Step:
        """The steps before it must have been asked for."""
        if (known := self._steps.get(edge)) is None:
            known = self._steps[edge] = self._find_step(edge)
        return known

    def _find_step(self, edge: int) -> Step:
        source, vertex, how, number, name = self.heap.edge(edge)
        if how not in ("index", "reference"):
            return _FIXED_STEPS.get(how) or plain(f"._saved_{name}" if name else how)
        spell = self._steps.get(self.heap.last(source), HIDDEN).inside
        if how == "index":
            return (spell or item)(number)
        if (steps := self._unused_steps.get(source)) is None:
            owner: Any = self.heap.thing(source)[2]
            if class_name(kind := type(owner)) in _SEE_THROUGH:
                return HIDDEN
            if id(kind) not in self._slots:
                self._slots[id(kind)] = slots_of(kind)
            steps = steps_from(owner, spell, self._slots[id(kind)], self._wanted)
            self._unused_steps[source] = steps
        _, address, thing = self.heap.thing(vertex)
        if address not in steps and type(thing) is types.CellType:
            # From Python 3.13 a frame shows only what its cells have.
            address = id(next(iter(gc.get_referents(thing)), None))
        # Each of several references to one object gets a name of its own.
        found = steps.get(address) or [plain(f".<{self.class_of(vertex)}>")]
        return found.pop(0) if len(found) > 1 else found[0]

    def cycle(self, vertex: int) -> tuple[str, bool] | None:
        """A way from a vertex back to itself, and whether Python's collector can see all of it."""
        if not (edges := self.heap.cycle(vertex)):
            return None
        steps, is_plain = [self.anonymous(vertex)], True
        for edge in edges:
            source, end, how, _, _ = self.heap.edge(edge)
            self.to(source)
            is_plain &= how in ("reference", "index")
            is_to_node = how == "next" and self.heap.thing(end)[0] == "node"
            steps.append(f" > {self.class_of(end)}" if is_to_node else self.step(edge).text)
        return _join([it for it in steps if it]), is_plain
