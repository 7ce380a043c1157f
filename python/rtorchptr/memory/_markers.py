"""The pytest markers. Each runs around a test, and gives a function that lists what is wrong."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from ._holders.records import largest_first, printable
from ._native import Tracker, format_size, parse_size
from ._record.records import KINDS, Kind
from ._report import text
from ._report.describe import lines, live_lines
from ._report.document import Line
from ._report.look import Look
from ._report.report import Report
from ._track import tracking

if TYPE_CHECKING:
    from ._native import _Size

__all__ = ["limit_tensor_leaks", "limit_tensor_peak"]

Verdict = Callable[[], list[str]]


def limit_tensor_leaks(
    file: str, /, size: "_Size" = 0, *, kinds: Kind | Iterable[Kind] = KINDS
) -> AbstractContextManager[Verdict]:
    return _around_leaks(tracking(file, kinds), parse_size(size), counts_untracked=kinds is KINDS)


def limit_tensor_peak(
    file: str, /, size: "_Size", *, kinds: Kind | Iterable[Kind] = KINDS
) -> AbstractContextManager[Verdict]:
    return _around_peak(tracking(file, kinds), parse_size(size))


@contextmanager
def _around_leaks(tracker: Tracker, most: int, counts_untracked: bool) -> Iterator[Verdict]:
    """No tracker hears of a tensor from numpy, or of a pinned one, so those are looked for."""
    with tracker as report:
        before = Look(report._findings(), report._ranks).addresses if counts_untracked else None
        yield lambda: _leaks(report, most, before)


@contextmanager
def _around_peak(tracker: Tracker, most: int) -> Iterator[Verdict]:
    with tracker as report:
        yield lambda: _peak(report, most)


def _leaks(report: Report, most: int, before: frozenset[int] | None) -> list[str]:
    # Garbage is not a leak, and nor is what no tensor has on a GPU, such as cuBLAS's workspace.
    gc.collect()
    look = Look(report._findings(), report._ranks, before=before or frozenset())
    untracked = [] if before is None else largest_first(look.untracked)
    spared = {id(it) for some in look.unseen.values() for it in some if it.device != "cpu"}
    live = [it for it in report.live if it.alive and id(it) not in spared]
    if (nbytes := sum(it.nbytes for it in live) + sum(it.nbytes for it in untracked)) <= most:
        return []
    problem = f"The test leaked tensors, beyond the {format_size(most)} allowed."
    shown = [*_shown(live_lines(live, look.by_site)), *text.holder_rows(untracked, text.HOLDERS)]
    return [problem, f"Still alive: {format_size(nbytes)}", *shown]


def _peak(report: Report, most: int) -> list[str]:
    if report.peak_bytes <= most:
        return []
    problem = f"The test's tensors passed the {format_size(most)} allowed."
    found = lines(report._findings().peak, {})
    return [problem, f"Peak: {format_size(report.peak_bytes)}", *_shown(found)]


def _shown(found: list[Line]) -> Iterator[str]:
    """Without the frames by which pytest called the test."""
    for stack in (stack for line in found for stack in line.stacks):
        own = [at for at, (file, *_) in enumerate(stack.frames) if "/_pytest/" in file]
        del stack.frames[: max(own, default=-1) + 1]
    return map(printable, text.section(found, set()))
