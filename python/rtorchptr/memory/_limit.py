"""`limit`."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from ._native import Limit, parse_size

if TYPE_CHECKING:
    from ._native import _Size

__all__ = ["limit"]

P = ParamSpec("P")
T = TypeVar("T")

_DEFERRED = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction


def limit(size: "_Size | None" = None, *, resident: "_Size | None" = None) -> "_Limited":
    """Caps live tensor bytes over all threads, inside a `with` block or a decorated function.

    `resident` caps all that the process has in physical memory. Of nested limits the smallest
    holds. The allocator is in use meanwhile, whether or not it is installed.

    >>> with rp.memory.limit("1 GiB"):  # doctest: +ELLIPSIS
    ...     torch.empty(2**30)
    Traceback (most recent call last):
    torch.OutOfMemoryError: ... 4 GiB would pass the limit of 1 GiB, with ... live in ...
    """
    if size is None and resident is None:
        raise ValueError("limit needs a size, such as '2GiB', or resident='4GiB'")
    return _Limited(*(None if cap is None else parse_size(cap) for cap in (size, resident)))


class _Limited:
    def __init__(self, live: int | None, resident: int | None) -> None:
        self._sizes = live, resident
        self._entered: list[Limit] = []

    def __enter__(self) -> None:
        self._entered.append(Limit(*self._sizes))

    def __exit__(self, *_: object) -> None:
        self._entered.pop().close()

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        if any(test(function) for test in _DEFERRED):
            raise TypeError(
                "the limit would end before this generator or coroutine starts. Put `with` in it"
            )

        @functools.wraps(function)
        def limited(*arguments: P.args, **keywords: P.kwargs) -> T:
            with self:
                return function(*arguments, **keywords)

        return limited
