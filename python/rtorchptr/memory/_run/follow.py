"""Has a `Watch` in this process however it ends, and in each that it forks or spawns."""

import atexit
import os
import signal
from typing import Any

from ... import _patches
from .._exhaustion import explain_out_of_memory
from .watch import Settings, Watch

__all__ = ["begin", "end"]

_watch: Watch
_patch: _patches.Patch


class _StartInChild:
    """A spawned process unpickles this first of all, which starts a `Watch` there."""

    def __reduce__(self) -> Any:
        return begin, (_watch.settings, None)


def _take_signals(replacing: object) -> None:
    """Those that nobody else handles or ignores."""
    for number in signal.SIGTERM, signal.SIGUSR1:
        if signal.getsignal(number) == replacing:
            signal.signal(number, _watch.on_signal)


def _after_fork() -> None:
    global _watch
    parents = _watch
    parents.abandon()
    _watch = Watch(parents.settings, None)
    _take_signals(parents.on_signal)


def end(error: BaseException | None = None) -> Watch:
    _watch.end(failed=None if error is None else error.__traceback__)
    return _watch


def begin(settings: Settings, stderr: int | None) -> None:
    global _watch, _patch
    _watch = Watch(settings, stderr)
    _take_signals(signal.SIG_DFL)
    os.register_at_fork(
        before=lambda: _watch.lock.acquire(),
        after_in_parent=lambda: _watch.lock.release(),
        after_in_child=_after_fork,
    )
    atexit.register(end)
    explain_out_of_memory()
    _patch = _patches.child_processes(end, _StartInChild())
