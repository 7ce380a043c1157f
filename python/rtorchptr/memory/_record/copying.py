"""How much a forked process has taken of its own by writing to its parent's pages."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

__all__ = ["Copying"]

# Any Python that runs for a while copies some.
LEAST = 48 << 20


def _dirty() -> Counter[str]:
    """An old kernel has no such file."""
    with suppress(OSError):
        found = re.findall(r"(\w+)_Dirty: +(\d+)", Path("/proc/self/smaps_rollup").read_text())
        return Counter({name: int(kib) << 10 for name, kib in found})
    return Counter()


class Copying:
    """Make it just after the fork."""

    def __init__(self) -> None:
        self._parent, self._start, self._nbytes = os.getppid(), _dirty(), 0

    def nbytes(self) -> int:
        """Those that have gone from shared to private, or 0 if they are few. Once the parent has
        ended all are private, so the last figure stands."""
        now = _dirty()
        if os.getppid() == self._parent:
            unshared = self._start["Shared"] - now["Shared"]
            self._nbytes = min(unshared, now["Private"] - self._start["Private"])
        return self._nbytes if self._nbytes >= LEAST else 0

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Leaves out what is copied inside, as by our own walk of the heap."""
        before = _dirty()
        yield
        self._start.update(_dirty())
        self._start.subtract(before)
