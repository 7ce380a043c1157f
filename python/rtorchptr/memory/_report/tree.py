"""Holders as a tree of their paths, in HTML that needs no script."""

import re
from collections import defaultdict
from collections.abc import Iterator
from html import escape

from .._holders.records import Held
from .words import size

__all__ = ["tree"]

# A branch with less than this part of the whole starts closed.
LEAST_OPEN = 0.05
# A name, or an item with its key.
_STEP = re.compile(r"""\[(?:'.*?'|".*?"|[^\]]*)\]|\.?[^.\[]+|.""")

# A row, and the steps of its path that are still to be shown.
Entry = tuple[Held, list[str]]


def tree(rows: list[Held], is_change: bool) -> str:
    entries = [(it, _STEP.findall(it.path)[:64]) for it in rows]
    whole = max(sum(abs(it.nbytes) for it in rows), 1)
    return f'<div class="tree">{"".join(_branches(entries, 0, whole, is_change))}</div>'


def _branches(entries: list[Entry], depth: int, whole: int, is_change: bool) -> Iterator[str]:
    groups = defaultdict[str | int, list[Entry]](list)
    for position, (row, steps) in enumerate(entries):
        groups[steps[0] if steps else position].append((row, steps))
    for group in sorted(groups.values(), key=lambda it: -sum(row.nbytes for row, _ in it)):
        nbytes, (first, steps) = sum(row.nbytes for row, _ in group), group[0]
        columns = enumerate(zip(*(steps for _, steps in group), strict=False))
        shared = next((at for at, it in columns if len({*it}) > 1), min(len(it) for _, it in group))
        share, name = abs(nbytes) / whole, escape("".join(steps[:shared]))
        label = (
            f'<span class="size" style="--share: {share:.1%}">{size(nbytes, is_change)}</span>'
            f'<code style="--depth: {depth}">{name}</code>'
        )
        if len(group) == 1:
            note = f'<span class="note">{escape(first.remark)}</span>'
            yield f'<div class="leaf">{label} {note}</div>'
        else:
            yield f"<details{' open' * (share >= LEAST_OPEN)}><summary>{label}</summary>"
            inside = [(row, steps[shared:]) for row, steps in group]
            yield from _branches(inside, depth + 1, whole, is_change)
            yield "</details>"
