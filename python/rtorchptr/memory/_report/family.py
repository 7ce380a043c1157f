"""The processes of one report: which are alike, and what they have together."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from .._record.resident import merged
from .document import Document
from .words import size

__all__ = ["Section", "heading", "sections", "total"]

# Two sizes are alike if they differ by less than this part of the larger, or by less than so many
# bytes.
TOLERANCE = 0.1, 1 << 20
# How many processes a heading names.
NAMED = 4


class Section(NamedTuple):
    heading: str
    # The first stands for the others.
    processes: list[Document]


def _sizes(document: Document) -> list[int]:
    held = sum(it.nbytes for it in document.devices)
    return [document.live_bytes or held, document.peak_bytes, document.copied_bytes]


def _role(document: Document) -> str:
    return re.sub(r"\d+", "", document.process.name) if document.process else ""


def _are_alike(first: Document, second: Document) -> bool:
    def traits(it: Document) -> object:
        growing = {(line.file, line.line) for line in it.growing}
        return _role(it), it.process and it.process.state, growing, it.outside_bytes_per_second > 0

    pairs = zip(_sizes(first), _sizes(second), strict=True)
    is_close = all(abs(a - b) <= max(TOLERANCE[0] * max(a, b), TOLERANCE[1]) for a, b in pairs)
    return is_close and traits(first) == traits(second)


def heading(alike: list[Document]) -> str:
    if not (processes := [it.process for it in alike if it.process]):
        return ""
    if len(processes) == 1:
        return f"Process {processes[0].pid}, {processes[0].name}, {processes[0].state}"
    named = "; ".join(f"{it.pid}, {it.name}" for it in processes[:NAMED])
    more = "; ..." * (len(processes) > NAMED)
    return f"Each of {len(processes)} like processes ({named}{more}), {processes[0].state}"


def sections(document: Document) -> list[Section]:
    """The first process, unless it only started the others; any odd ones; then the largest."""
    groups: list[list[Document]] = []
    for child in document.children:
        like = next((it for it in groups if _are_alike(it[0], child)), None)
        like.append(child) if like else groups.append([child])
    usual = Counter[str]()
    for group in groups:
        usual |= Counter({_role(group[0]): len(group)})

    def is_odd(group: list[Document]) -> bool:
        return 2 * len(group) <= usual[_role(group[0])]

    groups.sort(key=lambda it: (not is_odd(it), -max(_sizes(it[0]))))
    found = [Section(heading(it) + ", unlike the others" * is_odd(it), it) for it in groups]
    is_plain = not found and (not document.process or document.process.state == "at its end")
    if (
        found
        and not any(_sizes(document))
        and not document.outside_bytes_per_second
        and not document.notices
    ):
        return found
    return [Section("" if is_plain else heading([document]), [document]), *found]


def total(document: Document) -> str:
    """What several processes have of one file counts once."""
    everyone = [document, *document.children]
    own, files = 0, defaultdict[int, list[range]](list)
    for resident in filter(None, (it.resident for it in everyone)):
        own += sum(it.nbytes for it in resident.kinds if it.kind in ("allocated", "wrapped"))
        for inode, start, stop in resident.files:
            files[inode].append(range(start, stop))
    if not document.resident:
        nbytes = sum(it.nbytes for each in everyone for it in each.devices)
        amount = size(nbytes, document.is_difference)
        return f"All processes: {amount} in tensors, with what they share counted in each"
    shared = sum(len(run) for runs in files.values() for run in merged(runs))
    return (
        f"All {len(everyone)} processes, each as it was last seen: "
        f"{size(own + shared)} in tensors on the CPU, of which {size(shared)} is shared or mapped"
    )
