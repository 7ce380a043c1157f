"""`check_copies`. The engine finds the races, and this puts them into words."""

import linecache
import sys
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .. import _patches
from .._native import WeakStoragePtr
from ..memory._holders.search import holders
from ..memory._native import format_size
from ..memory._record.ranks import GRAPH_FILE, MACHINERY, rank_of, ranks_for
from ._native import Checker

__all__ = ["Check", "check_copies", "current_line"]

MOST_SHOWN = 10

_WAIT = "Wait for the copy first: record an event after it, and call that event's synchronize()."
_ORDER = "Have the second stream wait for the first, with wait_stream or wait_event."
# What happened, and the word for the line that did it.
_MISTAKES = {
    "changed": ("was changed while a copy to the GPU may still have been reading it", "changed"),
    "read": ("was read before the copy from the GPU that fills it had been waited for", "read"),
    "wrote": (
        "was written before the copy from the GPU that fills it had been waited for",
        "written",
    ),
    "copied": ("was copied again, on a stream that does not wait for its first copy", "again"),
}


@dataclass(frozen=True)
class Race:
    mistake: str
    copied_at: str
    made_at: str | None
    # An operator and its line.
    culprit: tuple[str, str] | None
    nbytes: int
    storage: WeakStoragePtr | None

    @property
    def lines(self) -> str:
        """The same for each turn of a loop."""
        return f"{self.mistake} {self.copied_at} {self.culprit}"

    def __str__(self) -> str:
        what, done = _MISTAKES[self.mistake]
        rows = {"copied": self.copied_at, "buffer": self.made_at or self._holder()}
        rows[done] = (
            "by {} at {}".format(*self.culprit)
            if self.culprit
            else "by no operator of torch's, so through numpy or a pointer"
        )
        lines = [f"  {name + ':':<9}{text}" for name, text in rows.items()]
        advice = _ORDER if self.mistake == "copied" else _WAIT
        return "\n".join([f"A pinned buffer {what} ({format_size(self.nbytes)}).", *lines, advice])

    def _holder(self) -> str:
        found = holders(self.storage) if self.storage is not None else []
        names = [it.path for it in found if it.kind != "native"]
        return "made before the check or by another library" + (
            f", and held by {names[0]}" if names else ""
        )


def current_line() -> str:
    """The innermost that is not torch's or Python's own. A library's counts: it may be the one at
    fault."""
    ranks = [(GRAPH_FILE, MACHINERY), *ranks_for("")]
    for frame, number in traceback.walk_stack(sys._getframe()):
        if rank_of(file := frame.f_code.co_filename, ranks) != MACHINERY:
            source = linecache.getline(file, number).strip()
            return f"{file}:{number}" + (f"  {source}" if source else "")
    return "a thread with no line of the program's"


class _Shared:
    """The process's one checker, which runs for as long as any `Check` has it."""

    def __init__(self) -> None:
        self.checker, self.checks = Checker(), weakref.WeakSet["Check"]()
        self._patch = _patches.unseen_by_the_dispatcher(
            Checker.event_has_finished, Checker.stream_has_finished, Checker.reads
        )

    def hand_out(self, is_thorough: bool) -> None:
        for row in self.checker.take(is_thorough):
            race = Race(*row[:5], None if row[5] is None else WeakStoragePtr(row[5]))
            for check in list(self.checks):
                check.found.setdefault(race.lines, race)


_running = _patches.shared(_Shared)


class Check:
    """Collects the races from its making on."""

    def __init__(self) -> None:
        self._shared = _running()
        # One for each pair of lines.
        self.found: dict[str, Race] = {}
        self._shared.hand_out(is_thorough=True)
        self._shared.checks.add(self)

    def races(self, *, is_thorough: bool = True) -> list[Race]:
        """All so far. To be thorough is to compare the buffers that are still in flight too."""
        self._shared.hand_out(is_thorough)
        return list(self.found.values())


def _described(races: list[Race]) -> str:
    more = [f"And {len(races) - MOST_SHOWN} more."] * (len(races) > MOST_SHOWN)
    return "\n".join([*map(str, races[:MOST_SHOWN]), *more])


@contextmanager
def check_copies() -> Iterator[None]:
    """A block that raises `BufferError` at its end if it races with a `non_blocking` copy.

    That is a write to a buffer that is being sent to a GPU, also through numpy, or an operator on
    one that is being filled from there. A copy counts as in flight until the host has waited for
    it, however fast it was. It covers all threads and all pinned memory, and does not start CUDA.
    """
    check = Check()
    try:
        yield
    except BaseException as error:
        if found := _described(check.races()):
            error.add_note(found)
        raise
    else:
        if found := _described(check.races()):
            raise BufferError(found)
    finally:
        # A traceback would keep it running.
        del check
