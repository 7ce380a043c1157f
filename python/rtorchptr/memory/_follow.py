"""Has a `Watch` in this process however it ends, and in each that it forks or spawns."""

import atexit
import os
import signal
from multiprocessing import spawn
from typing import Any, NoReturn

from ._watch import Settings, Watch

__all__ = ["begin", "end"]

_watch: Watch


class _Invitation:
    """Unpickling it, which a spawned process does first of all, begins there."""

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


def end() -> Watch:
    _watch.end()
    return _watch


def begin(settings: Settings, stderr: int | None) -> None:
    global _watch
    _watch = Watch(settings, stderr)
    _take_signals(signal.SIG_DFL)
    os.register_at_fork(
        before=lambda: _watch.lock.acquire(),
        after_in_parent=lambda: _watch.lock.release(),
        after_in_child=_after_fork,
    )
    atexit.register(end)
    leave, prepare = os._exit, spawn.get_preparation_data

    # This is how multiprocessing's forked children end.
    def _exit(status: int) -> NoReturn:
        try:
            end()
        finally:
            leave(status)

    os._exit = _exit
    spawn.get_preparation_data = lambda name: prepare(name) | {"rtorchptr": _Invitation()}
