"""What has been learnt from the looks so far."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable

from .._holders.paths import NATIVE
from .._holders.records import Held
from .._record.growth import LEAST_GAIN
from .._record.records import Site
from .look import RUNNING, Look

__all__ = ["Earlier"]

# A holder grows if it has had more at each of so many looks.
LOOKS = 4
# How many of a line's holders are followed.
HOLDERS = 20


class Earlier:
    def __init__(self) -> None:
        # Those of the look that found most, and each line's from then, or else from any look.
        self.holders: list[Held] = []
        self.by_site: dict[Site, list[Held]] = {}
        self.categories: dict[int, Counter[str]] = {}
        self._recent = defaultdict[Site, deque[tuple[float, list[Held]]]](
            lambda: deque(maxlen=LOOKS)
        )

    def add(self, look: Look) -> None:
        if is_highest := _named_bytes(look.holders) >= _named_bytes(self.holders):
            self.holders = look.holders
        for site, holders in look.by_site.items():
            if _named_bytes(holders):
                self._recent[site].append((look.seconds, holders))
                if is_highest or site not in self.by_site:
                    self.by_site[site] = holders
        self.categories |= look.categories

    def latest(self, site: Site) -> list[Held]:
        return self._recent[site][-1][1] if self._recent.get(site) else []

    def growing(self, lines: list[tuple[Site, float]]) -> list[tuple[Site, float, list[Held]]]:
        """The lines that grow, each with its rate and those of its holders that do, fastest first.

        To those that the timeline shows, it adds any on which a small leak lies among large
        temporaries, as in a library's training loop.
        """
        found, rates = [], dict(lines)
        for site in rates | self._recent:
            looks: list[tuple[float, list[Held]]] = [*self._recent.get(site, ())] or [(0.0, [])]
            series = {it: _series(it, looks) for it in looks[-1][1][:HOLDERS]}
            if site in rates:
                rising = [it for it, sizes in series.items() if _rises(sizes)]
                found.append((site, rates[site], rising or looks[-1][1]))
            elif steady := {it: rate for it, sizes in series.items() if (rate := _rate(it, sizes))}:
                found.append((site, sum(steady.values()), [*steady]))
        return sorted(found, key=lambda it: -it[1])


def _series(holder: Held, looks: Iterable[tuple[float, list[Held]]]) -> list[tuple[float, int]]:
    same = holder.loose_path, holder.category
    return [
        (at, sum(it.nbytes for it in rows if (it.loose_path, it.category) == same))
        for at, rows in looks
    ]


def _rises(series: list[tuple[float, int]]) -> bool:
    sizes = [nbytes for _, nbytes in series if nbytes]
    return len(sizes) > 1 and all(a < b for a, b in itertools.pairwise(sizes))


def _rate(holder: Held, series: list[tuple[float, int]]) -> float:
    """Its bytes a second, if it has gained about that much between all of the looks, over at least
    the second half of the run. Gradients do so by chance, as looks fall ever later in a backward
    pass."""
    (start, first), (end, last) = series[0], series[-1]
    if (
        len(series) < LOOKS
        or end <= 2 * start
        or last - first < LEAST_GAIN
        or holder.category == "gradients"
    ):
        return 0
    rate = (last - first) / (end - start)
    steps = [(b - a) / max(then - at, 1e-9) for (at, a), (then, b) in itertools.pairwise(series)]
    return rate if all(rate / 3 < it < rate * 3 for it in steps) else 0


def _named_bytes(rows: list[Held]) -> int:
    return sum(it.nbytes for it in rows if it.path not in (RUNNING, NATIVE))
