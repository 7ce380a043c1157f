"""Has a `Watch` in this process however it ends, and in each Python that it forks or starts."""

import atexit
import functools
import os
import signal
import threading

from ... import _patches
from .._exhaustion import explain_out_of_memory
from .._native import delay_termination
from .outlets import ToParent, ToUser
from .settings import Settings
from .watch import FOR_SIGTERM, Watch

__all__ = ["begin", "begin_in_child", "end"]

_watch: Watch


def _replace_watch(settings: Settings, outlet: ToUser | ToParent, is_forked: bool = False) -> None:
    """It takes the signals that nobody else handles or ignores."""
    global _watch
    free: list[object] = [signal.SIG_DFL]
    if "_watch" in globals():
        _watch.abandon()
        free.append(_watch.on_signal)
    _watch = Watch(settings, outlet, is_forked)
    if is_forked or threading.current_thread() is threading.main_thread():
        for number in signal.SIGUSR1, FOR_SIGTERM:
            if signal.getsignal(number) in free:
                signal.signal(number, _watch.on_signal)
        delay_termination(FOR_SIGTERM)


@functools.cache
def _hook() -> _patches.Patch:
    os.register_at_fork(
        before=lambda: _watch.lock.acquire(),
        after_in_parent=lambda: _watch.lock.release(),
        after_in_child=lambda: _replace_watch(
            _watch.settings, ToParent(_watch.settings.folder), True
        ),
    )
    atexit.register(end)
    explain_out_of_memory()
    return _patches.immediate_exit(lambda: int(bool(end().failure())))


def begin(settings: Settings, outlet: ToUser | ToParent) -> None:
    _replace_watch(settings, outlet)
    _hook()


def begin_in_child() -> None:
    if settings := Settings.inherited():
        begin(settings, ToParent(settings.folder))


def end(error: BaseException | None = None) -> Watch:
    _watch.end(failed=None if error is None else error.__traceback__)
    return _watch
