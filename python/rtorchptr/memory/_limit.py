"""`limit`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from ._native import Limit, parse_size

if TYPE_CHECKING:
    from contextlib import _GeneratorContextManager

    from ._native import _Size

__all__ = ["limit"]


def limit(
    size: "_Size | None" = None, *, resident: "_Size | None" = None
) -> "_GeneratorContextManager[None]":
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
    return _limited(*(None if cap is None else parse_size(cap) for cap in (size, resident)))


@contextmanager
def _limited(live: int | None, resident: int | None) -> Iterator[None]:
    with closing(Limit(live, resident)):
        yield
