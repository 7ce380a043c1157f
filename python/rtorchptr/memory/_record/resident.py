"""How much of the process's resident memory is in tensors, as the kernel has it."""

import bisect
import mmap
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._native import stats
from .records import KINDS

__all__ = ["Part", "Resident", "Spans", "account", "by_kind", "highest", "merged"]

# The addresses of each kind of memory.
Spans = dict[str, list[range]]
# How many pages to ask about at once.
_PAGES = 1 << 20


@dataclass(frozen=True)
class Part:
    """The tensors of one kind. Those that no tracker saw allocated are of the kind `"earlier"`."""

    kind: str
    nbytes: int
    resident_bytes: int


@dataclass(frozen=True)
class Resident:
    nbytes: int
    peak_bytes: int
    cached_bytes: int
    kinds: list[Part]
    # The inode, the start and the end of each run of shared or mapped bytes.
    files: list[tuple[int, int, int]]


class _Mapping(NamedTuple):
    start: int
    offset: int
    inode: int
    path: str


class _Map:
    def __init__(self) -> None:
        lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        self._mappings = [
            _Mapping(int(span.partition("-")[0], 16), int(offset, 16), int(inode), "".join(path))
            for span, _, offset, _, inode, *path in (line.split(maxsplit=5) for line in lines)
        ]

    def at(self, address: int) -> _Mapping:
        return self._mappings[bisect.bisect(self._mappings, address, key=lambda it: it.start) - 1]


def merged(spans: Iterable[range]) -> list[range]:
    runs: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if runs and span.start <= runs[-1].stop:
            runs[-1] = range(runs[-1].start, max(runs[-1].stop, span.stop))
        elif span:
            runs.append(span)
    return runs


def _is_among(address: int, runs: list[range]) -> bool:
    position = bisect.bisect(runs, address, key=lambda run: run.start)
    return position > 0 and address in runs[position - 1]


def by_kind(unrecorded: Iterable[range]) -> Spans:
    """Sorts memory that no tracker has been told of, by the mapping that it lies in."""
    found: Spans = {}
    mappings = _Map()
    for span in unrecorded:
        mapping = mappings.at(span.start)
        is_shared = mapping.path.startswith(("/memfd:", "/dev/shm/", "/dev/zero"))
        kind = "shared" if is_shared else "mapped" if mapping.inode else "earlier"
        found.setdefault(kind, []).append(span)
    return found


def _present(runs: list[range]) -> int:
    size = mmap.PAGESIZE
    count, fd = 0, os.open("/proc/self/pagemap", os.O_RDONLY)
    try:
        for pages in merged(range(run.start // size, -(-run.stop // size)) for run in runs):
            for first in pages[::_PAGES]:
                entries = os.pread(fd, 8 * min(_PAGES, pages.stop - first), 8 * first)
                # The top bit of an entry says that its page is present.
                count += int((np.frombuffer(entries, np.int64) < 0).sum())
    finally:
        os.close(fd)
    return count * size


def highest() -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) << 10 if found else 0


def account(spans: Spans) -> Resident:
    """Bytes that are of two kinds, as those of a wrapped tensor may be, count for the first."""
    kinds, files, seen, mappings = [], [], list[range](), _Map()
    for kind in *KINDS, "earlier":
        runs = merged(span for span in spans.get(kind, ()) if not _is_among(span.start, seen))
        seen, nbytes = merged(seen + runs), sum(map(len, runs))
        resident = nbytes
        with suppress(OSError):
            resident = min(_present(runs), nbytes)
        kinds.append(Part(kind, nbytes, resident))
        for run in runs if kind in ("shared", "mapped") else ():
            mapping = mappings.at(run.start)
            start = mapping.offset + run.start - mapping.start
            files.append((mapping.inode, start, start + len(run)))
    now = stats()
    most = max(highest(), now.resident_bytes)
    return Resident(now.resident_bytes, most, now.cached_bytes, kinds, files)
