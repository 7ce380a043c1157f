"""Finding the lines whose memory grows steadily."""

import itertools

from .findings import Findings, Site

__all__ = ["growing"]

# The time of a line's rise is cut into this many parts, and each must have more than the last.
PARTS = 5
LEAST_GAIN = 256 << 10


def growing(findings: Findings) -> list[tuple[Site, int, float]]:
    """Each with the most that it had, and its bytes a second. The fastest comes first."""
    found = []
    for history in findings.histories:
        for site in {site for _, lines in history for site in lines}:
            series = [(seconds, lines.get(site, 0)) for seconds, lines in history]
            if rate := _rate(series):
                found.append((site, max(nbytes for _, nbytes in series), rate))
    return sorted(found, key=lambda entry: -entry[2])


def _rate(series: list[tuple[float, int]]) -> float | None:
    sizes = [nbytes for _, nbytes in series]
    most = max(sizes)
    start, top = next(at for at, nbytes in enumerate(sizes) if nbytes), sizes.index(most)
    length = top + 1 - start
    # A model that was loaded, or a cache that has filled, stays level for longer than it rose.
    if length < PARTS or sum(nbytes >= most * 0.9 for nbytes in sizes[top:]) > length:
        return None
    # The least of each part is what a step's temporaries do not hide.
    cuts = [start + length * part // PARTS for part in range(PARTS + 1)]
    floors = [min(sizes[a:b]) for a, b in itertools.pairwise(cuts)]
    gain = floors[-1] - floors[0]
    if gain < LEAST_GAIN or any(b - a < gain / 20 for a, b in itertools.pairwise(floors)):
        return None
    return gain / (series[cuts[-2]][0] - series[start][0])
