"""Every block of memory, in the row of what holds it."""

import bisect
import functools
import itertools
import types
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from enum import IntFlag
from typing import NamedTuple

from .._native import allocated_at, format_size, stats
from .._record import devices
from .._record.ranks import Ranks
from .notes import Meaning, meaning_of, views
from .paths import NATIVE, Path, Paths, Pattern, common
from .records import Category, Device, Held

__all__ = ["Block", "Census", "out_of_sight"]

# What an autograd node takes from malloc, measured on chains of arithmetic.
NODE_BYTES = 700
# The nodes under a name get a row once they take this much.
LEAST_CHAIN = 1 << 20
# How many other holders a row names.
MOST_OTHERS = 3


class Flag(IntFlag):
    """As in `snapshot/mod.rs`."""

    PARAMETER = 1
    GRADIENT = 2
    ACTIVATION = 4
    PINNED = 8
    FROM_DEVICE_ALLOCATOR = 16


class Group(NamedTuple):
    """What the blocks of one row have in common."""

    pattern: Pattern
    device: str
    category: Category
    is_pinned: bool
    notes: tuple[str, ...]
    is_garbage: bool


class Block(NamedTuple):
    """Bytes that one storage or several are over."""

    address: int
    nbytes: int
    used: int
    group: Group
    path: Path
    vertex: int
    # The last vertex on its path that has a name.
    anchor: int
    is_from_device_allocator: bool

    @property
    def span(self) -> range:
        return range(self.address, self.address + self.nbytes)


def out_of_sight(device: str, nbytes: int, count: int) -> Held:
    note = "no tensor that Python can reach has it"
    if device != "cpu":
        note += ": cuBLAS's workspace, a graph's pool or an extension"
    return Held(NATIVE, device, nbytes, max(count, 1), note=note)


class Census:
    """It keeps all of that memory alive, so make the rows and let go of it. The collector must be
    off."""

    def __init__(self, ranks: Ranks, failed: types.TracebackType | None = None) -> None:
        self._paths = paths = Paths(ranks, failed=failed)
        # At once, before other threads allocate much.
        self._gpus, self._host = devices.gpus(), stats()
        self._meanings: dict[Pattern, Meaning] = {}
        groups: dict[tuple[Pattern, str, int], Group] = {}
        # In the order of their addresses.
        self.blocks: list[Block] = []
        for vertex, anchor, device, address, nbytes, used, flags in paths.heap.blocks():
            path = paths.to(anchor)
            if (group := groups.get(key := (path.pattern, device, flags))) is None:
                group = groups[key] = self._group(path.pattern, device, Flag(flags))
            is_own = flags >= Flag.FROM_DEVICE_ALLOCATOR
            path = path.up_to(group.pattern)
            self.blocks.append(Block(address, nbytes, used, group, path, vertex, anchor, is_own))
        self._addresses = [it.address for it in self.blocks]

    def _meaning(self, pattern: Pattern) -> Meaning:
        if pattern not in self._meanings:
            self._meanings[pattern] = meaning_of(pattern, self._paths)
        return self._meanings[pattern]

    def _group(self, pattern: Pattern, device: str, flags: Flag) -> Group:
        row, category, notes, is_garbage = self._meaning(pattern)
        by_use: list[tuple[Flag, Category]] = [
            (Flag.PARAMETER, "parameters"),
            (Flag.GRADIENT, "gradients"),
            (Flag.ACTIVATION, "activations"),
        ]
        category = category or next((name for flag, name in by_use if flag in flags), "other")
        return Group(row, device, category, Flag.PINNED in flags, tuple(notes), is_garbage)

    def block_at(self, address: int) -> Block | None:
        at = bisect.bisect(self._addresses, address)
        return self.blocks[at - 1] if at and address in self.blocks[at - 1].span else None

    def rows(self, blocks: Iterable[Block]) -> list[Held]:
        groups = defaultdict[Group, list[Block]](list)
        for block in blocks:
            groups[block.group].append(block)
        return [self._row(group, members) for group, members in groups.items()]

    def _row(self, group: Group, blocks: list[Block]) -> Held:
        nbytes, used = sum(it.nbytes for it in blocks), sum(it.used for it in blocks)
        notes = ["pinned"] * group.is_pinned
        if group.pattern.role == "node":
            graphs = len({it.anchor for it in blocks})
            notes.append(
                "in an autograd graph" if graphs == 1 else f"in {graphs:,} autograd graphs"
            )
        if 0 < 2 * used <= nbytes:
            notes.append(views(used, nbytes, len(blocks)))
        heap, vertices = self._paths.heap, [it.vertex for it in blocks]
        others = {
            it: self._paths.along(it) for it in heap.partings(vertices) if self._is_a_holder(it)
        }
        # Like items that share a storage hold it together.
        alike = (it.head or it for it in others.values() if it.pattern is group.pattern)
        path = functools.reduce(common, {*(it.path for it in blocks), *alike})
        others = {edge: it for edge, it in others.items() if not path.covers(it)}
        notes += [*group.notes, *self._sharing(others, blocks)]
        return Held(str(path), group.device, nbytes, len(blocks), group.category, "; ".join(notes))

    def _sharing(self, partings: dict[int, Path], blocks: list[Block]) -> list[str]:
        """The note on the other names that hold some of a row."""
        if not partings:
            return []
        others = defaultdict[Pattern, set[Path]](set)
        for path in partings.values():
            others[path.pattern].add(path.head or path)
        names = sorted({*map(_spell, others.values())}, key=lambda it: ("<" in it, len(it), it))
        more = f" and {len(names) - MOST_OTHERS} more" if len(names) > MOST_OTHERS else ""
        sizes = [it.nbytes for it in blocks]
        is_shared = self._paths.heap.reached([*partings], [it.vertex for it in blocks])
        shared = sum(itertools.compress(sizes, is_shared))
        part = f"{format_size(shared)} " if shared < 0.99 * sum(sizes) else ""
        return [f"{part}also held by {', '.join(names[:MOST_OTHERS])}{more}"]

    def _is_a_holder(self, edge: int) -> bool:
        """An unseen reference to one of Python's own containers is that of a running expression.
        One to a buffer, or to a storage that nothing else leads to, is that of the storage over its
        bytes."""
        heap = self._paths.heap
        _, vertex, how, _, _ = heap.edge(edge)
        word, _, thing = heap.thing(vertex)
        if how != "native" or word == "tensor":
            return not self._paths.is_passing(edge)
        if word == "bytes":
            return heap.last(vertex) != edge
        return word != "buffer" and type(thing).__module__ != "builtins"

    def chains(self) -> list[Held]:
        """Long chains of autograd nodes, which take memory though they may save no tensor."""
        nodes, paths = Counter[Pattern](), defaultdict[Pattern, set[Path]](set)
        for anchor, count in self._paths.heap.graphs().items():
            path = self._paths.to(anchor)
            nodes[path.pattern] += count
            paths[path.pattern].add(path.head or path)
        rows = []
        for pattern, count in nodes.items():
            if count * NODE_BYTES >= LEAST_CHAIN:
                notes = [f"{count:,} autograd nodes, of about {NODE_BYTES} bytes each"]
                note = "; ".join(notes + self._meaning(pattern).notes)
                rows.append(Held(_spell(paths[pattern]), "cpu", count * NODE_BYTES, 0, note=note))
        return rows

    def unseen(self) -> list[Held]:
        """What the allocators have handed out, beyond the blocks that were found."""
        on_host = [it.address for it in self.blocks if it.group.device == "cpu"]
        found, count = allocated_at(on_host)
        rows = [out_of_sight("cpu", self._host.live_bytes - found, self._host.live_count - count)]
        for device, count in self._gpus:
            there = [it for it in self.blocks if it.group.device == device.name]
            sizes = [it.nbytes for it in there if it.is_from_device_allocator]
            rows.append(out_of_sight(device.name, device.nbytes - sum(sizes), count - len(sizes)))
        return [it for it in rows if it.nbytes > 0]

    def devices(self, rows: list[Held]) -> list[Device]:
        """Each with the size of its part of `rows`."""
        sizes, garbage = Counter[str](), Counter[str]()
        for row in rows:
            sizes[row.device] += row.nbytes
        for block in self.blocks:
            garbage[block.group.device] += block.nbytes if block.group.is_garbage else 0
        known = {it.name: it for it, _ in self._gpus}
        known["cpu"] = Device("cpu", 0, self._host.cached_bytes)
        found = [
            replace(known.get(it, Device(it, 0)), nbytes=sizes[it], garbage_bytes=garbage[it])
            for it in known | sizes
        ]
        return sorted(found, key=lambda it: (it.name == "cpu", len(it.name), it.name))


def _spell(paths: Iterable[Path]) -> str:
    return str(functools.reduce(common, paths))
