"""The phrases that the text and the page have in common."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .._holders.records import Device, Held
from .._native import format_size
from .._record.resident import Resident
from .document import Document, Line

__all__ = [
    "count_notable",
    "device_heading",
    "held_by",
    "holder_tables",
    "label",
    "library_of",
    "notices",
    "on",
    "other_growth",
    "place",
    "rate",
    "resident_parts",
    "size",
]

# A holder with less of a line than this is not named under it, unless it is the first.
LEAST_SHARE = 0.02
HOLDERS_OF_A_LINE = 3
_NAMES = {"earlier": "in tensors from before tracking, from a parent, or from numpy"}


def size(nbytes: int, is_change: bool = False) -> str:
    return ("-" if nbytes < 0 else "+" * is_change) + format_size(abs(nbytes))


def rate(bytes_per_second: float) -> str:
    return f"{size(round(bytes_per_second))}/s"


def on(device: str) -> str:
    return "" if device == "cpu" else f" on {device}"


def library_of(file: str) -> str | None:
    _, is_installed, inside = file.rpartition(f"-packages{os.sep}")
    return inside.partition(os.sep)[0] if is_installed else None


def place(file: str, line: int | None) -> str:
    # The working folder may have been deleted.
    with suppress(OSError):
        file = file.removeprefix(os.getcwd() + os.sep)
    return f"{file.rpartition('-packages' + os.sep)[2]}:{line}"


def label(line: Line) -> str:
    tag = "".join(f"[{it}] " for it in (line.device, line.kind) if it not in ("cpu", "allocated"))
    if line.file is None:
        return "outside torch's allocator" if line.kind != "allocated" else f"{tag}outside Python"
    short = line.source if len(line.source) <= 70 else line.source[:67] + "..."
    return f"{tag}{place(line.file, line.line)}  {short}".rstrip()


def notices(document: Document) -> list[str]:
    return document.notices + ["source lines are unavailable on this Python"] * (
        not document.has_lines
    )


def other_growth(document: Document) -> Iterator[tuple[str, str]]:
    """What grows on no line: an amount, and what it is."""
    if document.copied_bytes:
        yield (
            size(document.copied_bytes),
            (
                "by copy on write: reading a Python object of the parent's copies its page. "
                "Keep a large list in rtorchptr.shm.List"
            ),
        )
    if outside := document.outside_bytes_per_second:
        yield (
            rate(outside),
            "outside tensors: Python's objects, autograd's nodes, or another library's memory",
        )


def count_notable(largest_first: Sequence[Held | Line]) -> int:
    return sum(it.nbytes * 1000 >= largest_first[0].nbytes for it in largest_first)


def held_by(line: Line) -> Iterator[tuple[str, Held]]:
    """Its largest holders, each with the words that lead up to it."""
    whole = sum(it.nbytes for it in line.holders)
    for position, holder in enumerate(line.holders[:HOLDERS_OF_A_LINE]):
        if holder.nbytes >= whole * (1 - LEAST_SHARE):
            yield "held by", holder
        elif holder.nbytes >= whole * LEAST_SHARE or position == 0:
            yield f"{holder.nbytes / whole:.0%} held by", holder


def device_heading(device: Device, is_change: bool) -> str:
    others = [(device.cached_bytes, "cached"), (device.outside_bytes, "outside torch")]
    parts = [(device.nbytes, "in tensors"), *(it for it in others if it[0])]
    return f"{device.name}  " + ", ".join(f"{size(nbytes, is_change)} {it}" for nbytes, it in parts)


def holder_tables(document: Document) -> Iterator[tuple[str, list[Held]]]:
    """Each with its heading. Those near the peak are left out if the last ones say as much."""
    near, now = document.holders_near_peak, document.holders
    if document.is_higher_earlier:
        for name in dict.fromkeys(it.device for it in near):
            rows = [it for it in near if it.device == name]
            nbytes = sum(it.nbytes for it in rows)
            yield f"Holders{on(name)} on the way to the peak, at {size(nbytes)}", rows
    for device in document.devices:
        rows = [it for it in now if it.device == device.name]
        if rows or device.name != "cpu" or len(document.devices) == 1:
            title = device_heading(device, document.is_difference)
            yield f"Holders: {title}" if document.timeline else title, rows


def resident_parts(resident: Resident) -> Iterator[tuple[int, str]]:
    """They add up to what is resident."""
    left = resident.nbytes
    for part in resident.kinds:
        if part.nbytes:
            left -= (nbytes := min(part.resident_bytes, left))
            name = _NAMES.get(part.kind, f"in {part.kind} tensors")
            yield (
                nbytes,
                name + (f", of {size(part.nbytes)}" if nbytes < part.nbytes * 0.99 else ""),
            )
    cached = min(resident.cached_bytes, left)
    if cached:
        yield cached, "at most, in the allocator's cache"
    yield left - cached, "not in tensors"
