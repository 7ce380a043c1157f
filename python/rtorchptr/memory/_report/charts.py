"""The numbers behind the page's timeline and flame graph, which `assets/page.js` draws."""

import bisect
from collections import Counter, defaultdict
from typing import TypedDict

from .._record.records import LineTotal
from . import words
from .document import Document, Line

__all__ = ["flames", "timeline"]

# How many lines have a band of their own.
BANDS = 8

Series = list[tuple[str, list[int]]]


class Timeline(TypedDict):
    seconds: list[float]
    # The bands of each way of stacking, lowest first.
    stacks: dict[str, Series]
    levels: Series


class Call(TypedDict):
    name: str
    library: str | None
    module: bool


class Flames(TypedDict):
    calls: list[Call]
    # A size, and the numbers of the calls, outermost first.
    stacks: list[tuple[int, list[int]]]


def _site(line: Line | LineTotal) -> tuple[object, ...]:
    return line.file, line.line, line.device, line.kind


def timeline(document: Document) -> Timeline:
    """A line is shared out among the categories as it was at the peak."""
    samples, at_peak = document.timeline, [it for peak in document.peaks for it in peak.lines]
    known = {_site(it): it for it in [*document.growing, *document.live, *at_peak]}
    by_line, by_category = (defaultdict[str, list[int]](lambda: [0] * len(samples)) for _ in "ab")
    for at, sample in enumerate(samples):
        for share in sample.largest:
            line = known.get(_site(share)) or Line(
                0, 0, share.file, share.line, share.device, share.kind
            )
            by_line[words.label(line)][at] += share.nbytes
            for category, nbytes in line.categories.items():
                by_category[category][at] += share.nbytes * nbytes // max(line.nbytes, 1)
    by_category.pop("other", None)

    def bands(series: dict[str, list[int]], rest: str) -> Series:
        largest = sorted(series.items(), key=lambda it: -max(it[1]))[:BANDS]
        # Steady ones go at the bottom, where the others do not make them jagged.
        largest.sort(key=lambda it: -sum(it[1]) / max(*it[1], 1))
        left = [it.nbytes - sum(sizes[at] for _, sizes in largest) for at, it in enumerate(samples)]
        return largest + [(rest, [max(it, 0) for it in left])] * any(it > 0 for it in left)

    seconds, levels = [it.seconds for it in samples], document.levels
    nearest = [
        levels[max(bisect.bisect(levels, it, key=lambda level: level.seconds) - 1, 0)]
        for it in (seconds if levels else ())
    ]
    lines = [
        ("resident", [it.resident_bytes for it in nearest]),
        ("cached", [it.cached_bytes for it in nearest]),
    ]
    stacks = {"line": bands(by_line, "other lines"), "category": bands(by_category, "other")}
    return {"seconds": seconds, "stacks": stacks, "levels": lines if levels else []}


def flames(lines: list[Line]) -> Flames:
    numbers: dict[tuple[str, str | None, bool], int] = {}
    sizes = Counter[tuple[int, ...]]()

    def number(name: str, library: str | None = None, is_module: bool = False) -> int:
        return numbers.setdefault((name, library, is_module), len(numbers))

    for line in lines:
        alone = [number(words.label(line))]
        for stack in line.stacks:
            calls = [
                number(f"{function}  {words.place(file, at)}", words.library_of(file))
                for file, at, function in stack.frames[-128:]
            ]
            module = [number(stack.module, is_module=True)] if stack.module else []
            sizes[*(calls or alone), *module] += stack.nbytes
        sizes[*alone] += line.nbytes - sum(it.nbytes for it in line.stacks)
    return {
        "calls": [
            Call(name=name, library=library, module=module) for name, library, module in numbers
        ],
        "stacks": [(nbytes, [*calls]) for calls, nbytes in sizes.items() if nbytes > 0],
    }
