"""`Models`, which `Subscriber.follow` gives."""

import copy
import math
import operator
import weakref
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

import torch
from torch.nn import Module

from ... import _patches
from .. import _native
from .pool import Live, Pool

__all__ = ["Models"]

M = TypeVar("M", bound=Module)

_pools = weakref.WeakSet[Pool[Any]]()


def _after_fork() -> None:
    for pool in _pools:
        pool.after_fork()


class Models(Generic[M]):
    """A model for each version of some weights that is in use. Closing it stops it following
    them."""

    def __init__(
        self,
        subscriber: Callable[[], _native.Subscriber],
        build: Callable[[], M],
        device: torch.device | str | int | None,
        max_versions: int | None,
        strict: bool,
    ) -> None:
        if isinstance(build, Module):
            raise TypeError(
                "follow takes a function that makes a model, since each version needs its own"
            )
        if max_versions is not None and operator.index(max_versions) < 2:
            raise ValueError(
                f"a switch needs 2 versions at once, so max_versions cannot be {max_versions}"
            )
        # The thread has a current device of its own.
        place = None if device is None else torch.empty(0, device=device).device
        place = None if place == torch.device("cpu") else place
        self._pool = Pool(
            subscriber, build, place, max_versions or (2 if place else math.inf), strict
        )
        _pools.add(self._pool)
        _patches.in_forked_children(_after_fork)
        self._stop = weakref.finalize(self, self._pool.stop)
        self._pool.start()

    def use(self, timeout: float | None = None) -> "Use[M]":
        """For `with` or `async with`: gives the newest model and its version's number, for that
        block.

        It waits only for the first version, and raises `TimeoutError` after `timeout` seconds of
        that.
        """
        return Use(self._pool, timeout)

    @property
    def error(self) -> Exception | None:
        """Why the newest version is not being served, if it could not be taken."""
        return self._pool.error

    def close(self) -> None:
        """Requests go on getting the last version."""
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Use(Generic[M]):
    """One request."""

    __slots__ = "_pool", "_requests", "_timeout"

    def __init__(self, pool: Pool[M], timeout: float | None) -> None:
        self._pool, self._timeout = pool, timeout

    def __enter__(self) -> tuple[M, int]:
        pool = self._pool
        while True:
            live = pool.current or self._first()
            (requests := live.requests).append(None)
            # If it is still current, the pool will see this request before it reuses the model.
            if live is pool.current:
                self._requests = requests
                return live.given
            requests.pop()

    def __exit__(self, *_: object) -> None:
        self._requests.pop()

    async def __aenter__(self) -> tuple[M, int]:
        import asyncio

        # In short waits, so that it can be cancelled.
        async with asyncio.timeout(self._timeout):
            while not self._has_settled():
                await asyncio.sleep(0.01)
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def _has_settled(self) -> bool:
        if not (pool := self._pool).current:
            pool.start()
        return bool(pool.current or pool.error or pool.stopped.is_set())

    def _first(self) -> Live[M]:
        pool = self._pool
        with pool.changed:
            if not pool.changed.wait_for(self._has_settled, self._timeout):
                raise TimeoutError(f"no weights have been published within {self._timeout} s")
        if live := pool.current:
            return live
        if pool.error:
            raise copy.copy(pool.error)
        raise ValueError("it was closed before any weights were published")
