"""Reading a running function's variables."""

from types import FrameType

from ._native import variables

__all__ = ["variables_of"]


def variables_of(frame: FrameType) -> list[tuple[str, object]]:
    """Before Python 3.13, a variable that a closure shares is given as its cell."""
    found = variables(frame)
    return list(frame.f_locals.items()) if found is None else found
