"""Finding the memory that grows steadily."""

import itertools
import sys
import time

from .._native import stats
from .findings import Findings
from .records import Site

__all__ = ["LEAST_GAIN", "Outside", "growing"]

# The time of a rise is cut into this many parts, and each must have more than the last.
PARTS = 5
LEAST_GAIN = 256 << 10
# Outside tensors, where Python and malloc themselves take some as a program warms up.
LEAST_OUTSIDE_GAIN = 32 << 20
MOST_SAMPLES = 512


def growing(findings: Findings) -> list[tuple[Site, float]]:
    """Each line with its bytes a second."""
    rates = ((site, _rate(series, LEAST_GAIN)) for site, series in findings.histories().items())
    return [it for it in rates if it[1]]


def _rate(series: list[tuple[float, int]], least_gain: int) -> float:
    sizes = [nbytes for _, nbytes in series]
    if (most := max(sizes, default=0)) < least_gain:
        return 0
    start, top = next(at for at, nbytes in enumerate(sizes) if nbytes), sizes.index(most)
    length = top + 1 - start
    # A model that was loaded, or a cache that has filled, stays level for longer than it rose.
    if length < PARTS or sum(nbytes >= most * 0.9 for nbytes in sizes[top:]) > length:
        return 0
    # The least of each part is what a step's temporaries do not hide.
    cuts = [start + length * part // PARTS for part in range(PARTS + 1)]
    floors = [min(sizes[a:b]) for a, b in itertools.pairwise(cuts)]
    gain = floors[-1] - floors[0]
    if gain < least_gain or any(b - a < gain / 20 for a, b in itertools.pairwise(floors)):
        return 0
    return gain / (series[cuts[-2]][0] - series[start][0])


class Outside:
    """How the resident memory that is not in tensors has changed, apart from imports and from
    us."""

    def __init__(self) -> None:
        self._series: list[tuple[float, int]] = []
        self._seconds, self._nbytes, self._period = 0.0, 0, 0.0
        self._last: tuple[float, int, int] | None = None

    def sample(self, in_tensors: int, *, counts: bool = True) -> None:
        """Without `counts`, what has happened since the last call is left out."""
        now = stats()
        # Until a new tensor is written to, it is not resident.
        nbytes = now.resident_bytes - in_tensors - now.cached_bytes
        last, self._last = self._last, (time.monotonic(), nbytes, len(sys.modules))
        if last and counts and last[2] == len(sys.modules):
            self._seconds += self._last[0] - last[0]
            self._nbytes += nbytes - last[1]
            if not self._series or self._seconds >= self._series[-1][0] + self._period:
                self._series.append((self._seconds, self._nbytes))
        if len(self._series) == MOST_SAMPLES:
            self._series, self._period = self._series[::2], 2 * self._seconds / MOST_SAMPLES

    def rate(self) -> float:
        """In bytes a second, or 0 unless it has grown steadily."""
        sizes = [nbytes for _, nbytes in self._series] or [0]
        # The rise starts where it has left the noise.
        floor = min(sizes) + (max(sizes) - min(sizes)) // 20
        return _rate(
            [(at, max(nbytes - floor, 0)) for at, nbytes in self._series], LEAST_OUTSIDE_GAIN
        )
