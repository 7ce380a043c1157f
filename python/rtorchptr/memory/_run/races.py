"""`--check-copies`, in one process of a run."""

import sys
from contextlib import suppress
from pathlib import Path

from ...cuda._copies import Check

__all__ = ["Races"]


class Races:
    """Shows each as it is found, since a server may never end."""

    def __init__(self, folder: str) -> None:
        self._check, self._shown = Check(), 0
        # Whichever process finds one leaves this for the first.
        self._mark = Path(folder, "races")
        self.verdict = ""

    def show(self, *, is_final: bool) -> None:
        for race in self._check.races(is_thorough=is_final)[self._shown :]:
            self._shown += 1
            with suppress(OSError, ValueError):
                self._mark.touch()
                print(f"rtorchptr run: {race}", file=sys.stderr, flush=True)
        if is_final and self._mark.exists():
            self.verdict = "a pinned buffer was used under a non_blocking copy, as shown above"
