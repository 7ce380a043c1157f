"""`explain_out_of_memory`."""

import functools
import sys
from contextlib import suppress

import torch

from .. import _patches
from ._native import format_size
from ._record import cells
from ._report import text, words
from ._report.snapshot import take

__all__ = ["explain", "explain_out_of_memory"]

HOLDERS = 5
_TITLE = "Who holds the memory"


@functools.cache
def _patch() -> _patches.Patch:
    return _patches.uncaught_exceptions(explain, cells.shell())


def explain_out_of_memory() -> None:
    """From now on, an uncaught out-of-memory error gets a note, on any thread and device.

    The note has the five largest holders, what is cached in pieces too small to use, and what
    `gc.collect()` would free. An error that is caught costs nothing.
    """
    _patch()


def _is_exhaustion(error: BaseException) -> bool:
    # torch's own CPU allocator raises a plain `RuntimeError`.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        type(error) is RuntimeError and "DefaultCPUAllocator:" in str(error)
    )


def explain(uncaught: BaseException | None) -> None:
    """Adds the note, if it is such an error or came from one."""
    chain = [uncaught] if uncaught is not None else []
    for each in chain:
        inner = [
            each.__cause__ or each.__context__,
            *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()),
        ]
        chain += [it for it in inner if it is not None and not any(it is seen for seen in chain)]
    error = next(filter(_is_exhaustion, chain), None)
    if error is None or any(_TITLE in str(it) for it in getattr(chain[0], "__notes__", ())):
        return
    # There may be no memory left to look with.
    with suppress(MemoryError):
        chain[0].add_note(text.join(_note(error)))


def _note(error: BaseException) -> list[str]:
    found = take(getattr(sys.modules.get("__main__"), "__file__", ""), error.__traceback__)
    is_on_host = not isinstance(error, torch.OutOfMemoryError) or "GPU" not in str(error)
    lines = ["", f"{_TITLE}:"]
    for device in (it for it in found.devices if (it.name == "cpu") == is_on_host):
        lines.append(words.device_heading(device, is_change=False))
        lines += text.holder_rows([it for it in found.holders if it.device == device.name], HOLDERS)
        if device.fragmented_bytes:
            is_much = device.fragmented_bytes * 20 > device.nbytes
            advice = " PYTORCH_ALLOC_CONF=expandable_segments:True avoids that." * is_much
            size = format_size(device.fragmented_bytes)
            lines.append(f"{size} is cached but too fragmented to use.{advice}")
        garbage = format_size(device.garbage_bytes) if device.garbage_bytes else "nothing"
        lines.append(f"gc.collect() would free {garbage}.")
    return lines
