"""The pytest markers. Each runs around a test, and gives a function that lists what is wrong."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from ._holders.records import printable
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
    return _around(tracking(file, kinds), parse_size(size), _leaks)


def limit_tensor_peak(
    file: str, /, size: "_Size", *, kinds: Kind | Iterable[Kind] = KINDS
) -> AbstractContextManager[Verdict]:
    return _around(tracking(file, kinds), parse_size(size), _peak)


@contextmanager
def _around(
    tracker: Tracker, most: int, judge: Callable[[Report, int], list[str]]
) -> Iterator[Verdict]:
    with tracker as report:
        yield lambda: judge(report, most)


def _leaks(report: Report, most: int) -> list[str]:
    if report.live_bytes <= most:
        return []
    # Garbage is not a leak, and nor is what no tensor has on a GPU, such as cuBLAS's workspace.
    gc.collect()
    look = Look(report._findings(), report._ranks)
    spared = {id(it) for some in look.unseen.values() for it in some if it.device != "cpu"}
    live = [it for it in report.live if it.alive and id(it) not in spared]
    if (nbytes := sum(it.nbytes for it in live)) <= most:
        return []
    problem = f"The test leaked tensors, beyond the {format_size(most)} allowed."
    return [problem, f"Still alive: {format_size(nbytes)}", *_shown(live_lines(live, look.by_site))]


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
