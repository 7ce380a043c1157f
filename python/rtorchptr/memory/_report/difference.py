"""One document less another, by holder."""

from collections import defaultdict
from dataclasses import astuple, replace

from .._holders.records import Device, Held, largest_first
from .document import Document

__all__ = ["difference"]


def difference(now: Document, then: Document) -> Document:
    """A child is compared with the one of the same pid, or else of the same name."""
    unmatched, children = list(then.children), []
    pids = {it.process.pid for it in now.children if it.process}
    for child in now.children:
        # Most of what a new one has may be its parent's, as with a loader's workers.
        if earlier := next((it for it in unmatched if _is_same(child, it, pids)), None):
            unmatched = [it for it in unmatched if it is not earlier]
            children.append(difference(child, earlier))
    alone = len(now.children) - len(children), len(unmatched)
    notices = ["left out: {} new processes, and {} that have gone".format(*alone)] * any(alone)
    rows = _changes(_holders(now), _holders(then))
    return Document(
        devices=_device_changes(now, then, rows),
        holders=rows,
        is_difference=True,
        process=now.process,
        children=children,
        notices=notices,
    )


def _is_same(child: Document, earlier: Document, pids: set[int]) -> bool:
    new, old = child.process, earlier.process
    return bool(new and old and (new.pid == old.pid if old.pid in pids else new.name == old.name))


def _holders(document: Document) -> list[Held]:
    """Those that its text leads with. In version 1 a line's first holder stands for all of it."""
    if document.is_higher_earlier:
        return document.holders_near_peak
    if document.devices:
        return document.holders
    named = ((it, it.holders[0].path if it.holders else "no known holder") for it in document.live)
    return [Held(path, line.device, line.nbytes, line.count) for line, path in named]


def _changes(now: list[Held], then: list[Held]) -> list[Held]:
    """A row that has become several, as `cache[0]` does `cache[*]`, is still the same row."""
    in_both = {it.path for it in now} & {it.path for it in then}
    new, old = ({it.loose_path for it in each if it.path not in in_both} for each in (now, then))
    groups = defaultdict[tuple[str, str, str, bool], list[tuple[int, Held]]](list)
    for sign, row in [*((1, it) for it in now), *((-1, it) for it in then)]:
        is_renamed = row.path not in in_both and row.loose_path in new and row.loose_path in old
        name = row.loose_path if is_renamed else row.path
        groups[name, row.device, row.category, row.count == 0].append((sign, row))
    changes = []
    for (name, *_), rows in groups.items():
        nbytes = sum(sign * it.nbytes for sign, it in rows)
        count = sum(sign * it.count for sign, it in rows)
        changes += [replace(rows[0][1], path=name, nbytes=nbytes, count=count)] if nbytes else []
    return largest_first(changes)


def _device_changes(now: Document, then: Document, rows: list[Held]) -> list[Device]:
    new, old = ({it.name: it for it in each.devices} for each in (now, then))
    changes = []
    for name in new | old | {it.device: None for it in rows}:
        a, b = (astuple(each.get(name, Device(name, 0)))[2:] for each in (new, old))
        nbytes = sum(it.nbytes for it in rows if it.device == name and it.count)
        changes.append(Device(name, nbytes, *(x - y for x, y in zip(a, b, strict=True))))
    return changes
