"""Finding the memory that grows steadily."""

import itertools
import sys
from dataclasses import dataclass

from .._native import stats
from . import devices
from .findings import Findings
from .records import Site

__all__ = ["LEAST_GAIN", "LEAST_OUTSIDE_GAIN", "Level", "Outside", "growing"]

# The time of a rise is cut into this many parts, and all but one must have more than the last.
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
    # What is given back and taken again belongs to one request.
    turns = sum(1 for _ in itertools.groupby(2 * it > most for it in sizes[top:]))
    if turns > 2 and len(sizes) - top > length // 2:
        return 0
    # The least of each part is what a step's temporaries do not hide.
    cuts = [start + length * part // PARTS for part in range(PARTS + 1)]
    floors = [min(sizes[a:b]) for a, b in itertools.pairwise(cuts)]
    gain = floors[-1] - floors[0]
    steps = sorted(b - a for a, b in itertools.pairwise(floors))
    if gain < least_gain or steps[0] < 0 or steps[1] < gain / 20:
        return 0
    return gain / (series[cuts[-2]][0] - series[start][0])


@dataclass(frozen=True)
class Level:
    seconds: float
    resident_bytes: int
    # On all devices.
    cached_bytes: int


class Outside:
    """How the resident memory that is not in tensors has changed, apart from imports and from
    us."""

    def __init__(self) -> None:
        # At the same moments, which are on the tracker's clock.
        self.levels: list[Level] = []
        self._series: list[tuple[float, int]] = []
        self._nbytes, self._period = 0, 0.0
        self._last: tuple[int, int] | None = None

    def sample(self, seconds: float, in_tensors: int, *, counts: bool = True) -> None:
        """Without `counts`, what has happened since the last call is left out."""
        now = stats()
        nbytes = now.resident_bytes - in_tensors - now.cached_bytes
        last, self._last = self._last, (nbytes, len(sys.modules))
        if last and counts and last[1] == len(sys.modules):
            self._nbytes += nbytes - last[0]
        if counts and (not self._series or seconds > self._series[-1][0] + self._period):
            on_gpus = sum(it.cached_bytes for it, _ in devices.gpus(with_outside=False))
            self.levels.append(Level(seconds, now.resident_bytes, now.cached_bytes + on_gpus))
            self._series.append((seconds, self._nbytes))
        if len(self._series) == MOST_SAMPLES:
            self._series, self.levels = self._series[::2], self.levels[::2]
            self._period = 2 * seconds / MOST_SAMPLES

    def rate(self) -> float:
        """In bytes a second, or 0 unless it has grown steadily."""
        sizes = [nbytes for _, nbytes in self._series] or [0]
        # The rise starts where it has left the noise.
        floor = min(sizes) + (max(sizes) - min(sizes)) // 20
        return _rate(
            [(at, max(nbytes - floor, 0)) for at, nbytes in self._series], LEAST_OUTSIDE_GAIN
        )
