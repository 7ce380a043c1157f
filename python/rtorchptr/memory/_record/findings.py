"""A tracker's numbers, as records."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._native import Tracker
from .modules import ModuleNames
from .records import Allocation, Frame, LineTotal, Sample, Stack

if TYPE_CHECKING:
    from .._native import _Totals

__all__ = ["Findings", "Site", "read"]

# A kind of memory, a file and a line.
Site = tuple[str, str | None, int | None]


@dataclass(frozen=True)
class Findings:
    # Of the allocator's memory alone.
    peak_bytes: int
    peak: list[LineTotal]
    timeline: list[Sample]
    # Of every kind. A part of the peak is a kind, a stack, a size and a count.
    all_live: list[Allocation]
    all_peak_bytes: int
    all_peak: list[tuple[str, Stack, int, int]]
    all_timeline: list[tuple[float, int]]
    # Timelines with the largest lines of each moment: the allocator's, and that of the rest.
    histories: list[list[tuple[float, dict[Site, int]]]]


def read(tracker: Tracker, names: ModuleNames) -> Findings:
    (allocations, guests, everything), (spots, numbered) = tracker.read()
    frames = dict(enumerate((Frame(*spot) for spot in spots), 1))
    places = [(None, None), *((file, line) for file, line, _ in spots)]
    stacks = [Stack(None, None, (), [], names)] + [
        Stack(*places[at], tuple(frames[it] for it in reversed(calls)), modules[::-1], names)
        for at, calls, modules in numbered
    ]

    def totals(rows: "_Totals") -> list[LineTotal]:
        return [LineTotal(nbytes, count, *places[at]) for _, at, nbytes, count in rows]

    def by_source(rows: "_Totals") -> dict[Site, int]:
        return {(kind, *places[at]): nbytes for kind, at, nbytes, _ in rows}

    _, peak_bytes, peak, timeline = allocations
    live, all_peak_bytes, all_peak, all_timeline = everything
    return Findings(
        peak_bytes,
        totals(peak),
        [Sample(seconds, nbytes, totals(rows)) for seconds, nbytes, rows in timeline],
        [
            Allocation(nbytes, stacks[at].file, stacks[at].line, block, stacks[at], kind)
            for kind, at, nbytes, block in live
        ],
        all_peak_bytes,
        [(kind, stacks[at], nbytes, count) for kind, at, nbytes, count in all_peak],
        [(seconds, nbytes) for seconds, nbytes, _ in all_timeline],
        [[(at, by_source(rows)) for at, _, rows in each] for each in (timeline, guests[3])],
    )
