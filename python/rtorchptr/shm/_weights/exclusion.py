"""Keeping other threads out of a model while it is switched, with nothing left on it afterwards."""

import inspect
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CellType, FrameType
from typing import Any

from torch.nn import Module

from ..._frames import variables_of
from .layout import Layout
from .switch import Replaced

__all__ = ["Retired", "alone_with", "is_anyone_else", "is_anyone_inside"]

# The seconds after which an operator that started before a switch is taken to have ended.
LONGEST_OPERATOR = 60
_LIBRARY = sysconfig.get_path("stdlib")


def _others() -> list[FrameType]:
    """The innermost frame of each other thread."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return list(frames.values())


def is_anyone_else() -> bool:
    return bool(_others())


def is_anyone_inside(layout: Layout) -> bool:
    """Whether another thread is in a method of one of its modules."""
    if not (others := _others()):
        return False
    modules = {id(module) for _, module in layout.modules}
    for frame, _ in (it for innermost in others for it in traceback.walk_stack(innermost)):
        code = frame.f_code
        if code.co_flags & inspect.CO_OPTIMIZED and "self" in code.co_varnames[:1]:
            receiver = dict(variables_of(frame)).get("self")
            if (
                id(
                    getattr(receiver, "cell_contents", None)
                    if type(receiver) is CellType
                    else receiver
                )
                in modules
            ):
                return True
    return False


def _is_anyone_working() -> bool:
    """Whether another thread could be in an operator. One that waits is in Python's own library."""
    codes = (frame.f_code for frame in _others())
    return any(
        not it.co_filename.startswith(_LIBRARY)
        or "-packages" in it.co_filename
        or it.co_name == "run"
        for it in codes
    )


@contextmanager
def alone_with(layout: Layout) -> Iterator[bool]:
    """Gives whether no other thread is inside the model. One that comes meanwhile waits at a
    `forward`."""
    if not is_anyone_else():
        yield True
        return
    modules = {id(module): module for _, module in layout.modules}.values()
    own = [vars(module).get("forward") for module in modules]
    is_over, thread = threading.Event(), threading.get_ident()

    def gate(module: Module, forward: Any) -> Callable[..., Any]:
        def wait(*arguments: Any, **keywords: Any) -> Any:
            if threading.get_ident() != thread:
                is_over.wait()
            return (forward or type(module).forward.__get__(module))(*arguments, **keywords)

        return wait

    try:
        for module, forward in zip(modules, own, strict=True):
            vars(module)["forward"] = gate(module, forward)
        yield not is_anyone_inside(layout)
    finally:
        for module, forward in zip(modules, own, strict=True):
            vars(module).update(forward=forward) if forward else vars(module).pop("forward", None)
        is_over.set()


class Retired:
    """The old bytes of weights that an operator may have been given outside the model's methods.

    Such an operator has a reference to the weight, but so has any autograd graph.
    """

    def __init__(self, replaced: Replaced) -> None:
        self._replaced, self._since = replaced, time.monotonic()
        self.release()

    def release(self) -> bool:
        """Lets go of those that are no longer in use, and returns whether that is all."""
        if self._replaced:
            is_doubtful = _is_anyone_working() and time.monotonic() < self._since + LONGEST_OPERATOR
            self._replaced = [it for it in self._replaced if is_doubtful and it[0]._use_count() > 1]
        return not self._replaced
