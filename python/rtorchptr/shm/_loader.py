"""`DataLoader`. torch's own iterator does the work, with our queue for its results."""

import dataclasses
import os
import pickle
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.context import BaseContext
from queue import Empty
from typing import Any, Self, TypeVar

# Each worker seeds this, and would otherwise spend a hundredth of a second importing it.
import numpy.random  # noqa: F401
import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import dataloader

from .. import _patches
from . import _native, _pickling
from ._queue import Queue

T_co = TypeVar("T_co", covariant=True)

# The queues of finished iterators. Using one again finds its pages ready, and means that batches
# kept from any number of epochs keep only a few arenas open.
_idle: list[_native.Queue] = []


def _forget_idle() -> None:
    _idle.clear()


def _borrow() -> _native.Queue:
    _patches.in_forked_children(_forget_idle)
    while True:
        try:
            idle = _idle.pop()
        except IndexError:
            return _native.Queue.growing()
        # The process may have closed its descriptors since.
        with suppress(OSError):
            for fd in idle.fds():
                os.fstat(fd)
            return idle


class DataLoader(dataloader.DataLoader[T_co]):
    """`torch.utils.data.DataLoader`, with workers that collate straight into shared memory.

    It takes the same arguments, and gives the same batches in the same order. Batches may be kept
    for as long as the machine has memory.

    >>> list(rp.shm.DataLoader(range(5), batch_size=3, num_workers=1))
    [tensor([0, 1, 2]), tensor([3, 4])]
    """

    def _get_iterator(self) -> dataloader._BaseDataLoaderIter:
        return _iterate(lambda _: super(DataLoader, self)._get_iterator(), self)


def _iterate(
    without_workers: Callable[[dataloader.DataLoader[Any]], dataloader._BaseDataLoaderIter],
    loader: dataloader.DataLoader[Any],
) -> dataloader._BaseDataLoaderIter:
    if loader.num_workers == 0:
        return without_workers(loader)
    loader.check_worker_number_rationality()
    return _MultiProcessingDataLoaderIter(loader)


def _lend_context(initialise: Callable[..., None], iterator: Any, loader: Any) -> None:
    """torchdata's `StatefulDataLoader` has an iterator of its own, which asks for the context
    next."""
    initialise(iterator, loader)
    is_theirs = type(iterator).__module__.startswith("torchdata.")
    if is_theirs and loader.num_workers > 0 and "MultiProcessing" in type(iterator).__name__:
        key = "_DataLoader__multiprocessing_context"
        real = vars(loader)[key]
        context = _Context(real, _StatefulResults)
        weakref.finalize(iterator, context.give_back).atexit = False
        context.on_use = lambda: vars(loader).update({key: real})
        vars(loader)[key] = context


class Patch:
    """What `patch_dataloader` returns. The end of a `with` block undoes it too."""

    def undo(self) -> None:
        """Gives later epochs torch's own transport again, unless another patch is in force."""
        _in_force.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


_in_force: dict[Patch, _patches.Patch] = {}


def patch_dataloader() -> Patch:
    """Makes every `torch.utils.data.DataLoader` work as ours does, from its next epoch on.

    Use it where a framework makes the loader, as accelerate and transformers' `Trainer` do.

    >>> with rp.shm.patch_dataloader():
    ...     list(torch.utils.data.DataLoader(range(5), batch_size=3, num_workers=1))
    [tensor([0, 1, 2]), tensor([3, 4])]
    """
    _in_force[patch := Patch()] = _patches.loader_iterators(_iterate, _lend_context)
    return patch


class _MultiProcessingDataLoaderIter(dataloader._MultiProcessingDataLoaderIter):
    """Named as torch's is, since profiles show the name."""

    _context: "_Context | None" = None
    # For `__del__`, if `__init__` fails before torch's.
    _shutdown = True

    def __init__(self, loader: dataloader.DataLoader[Any]) -> None:
        context = _Context(loader.multiprocessing_context, _Results)
        super().__init__(_WithContext(loader, context))
        self._context = context

    def _shutdown_workers(self) -> None:
        super()._shutdown_workers()
        context, self._context = self._context, None
        # torch leaves `_shutdown` false when Python is exiting.
        if context and self._shutdown:
            context.give_back()


class _WithContext:
    """A loader with another context. A copy would run the `__del__` of a user's subclass."""

    def __init__(self, loader: dataloader.DataLoader[Any], context: BaseContext) -> None:
        self._loader, self.multiprocessing_context = loader, context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _Pickler(_pickling.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is not ExceptionWrapper:
            return super().reducer_override(obj)
        kinds = []
        for kind in obj.exc_type.__mro__:
            with suppress(Exception):
                kinds.append(pickle.dumps(kind))
        return _failure, (kinds, obj.exc_msg, obj.where)

    def reduce_shared(self, storage: torch.UntypedStorage) -> Any:
        """A worker outlives its batches' arrival."""
        return NotImplemented

    def reduce_on_device(self, obj: Any) -> Any:
        """A batch on a GPU goes torch's own way."""
        return NotImplemented


def _failure(kinds: list[bytes], message: str, where: str) -> ExceptionWrapper:
    """A worker's error, as the nearest of its classes that this process can find."""
    failure = ExceptionWrapper.__new__(ExceptionWrapper)
    failure.exc_type, failure.exc_msg, failure.where = RuntimeError, message, where
    for kind in reversed(kinds):
        with suppress(Exception):
            if issubclass(found := pickle.loads(kind), BaseException):
                failure.exc_type = found
    return failure


class _Results(Queue[tuple[Any, Any]]):
    """Carries each batch after its index."""

    _pickler = _Pickler

    def __init__(self, shared: _native.Queue) -> None:
        self._attach(shared)

    def put(self, obj: tuple[Any, Any], block: bool = True, timeout: float | None = None) -> None:
        try:
            super().put(obj, block, timeout)
        except Exception:
            # With torch's queue, a batch that cannot be pickled is awaited for ever.
            where = "while a DataLoader worker was sending a batch"
            super().put(self.failed(obj, ExceptionWrapper(where=where)), block, timeout)

    def failed(self, obj: tuple[Any, Any], failure: ExceptionWrapper) -> tuple[Any, Any]:
        return obj[0], failure

    def collate(self, torchs: Callable[..., Any], batch: Sequence[Any], **options: Any) -> Any:
        """Stacks tensors in the arena. Whatever is unusual or will fail is left to `torchs`."""
        first = batch[0]
        if not all(_native.is_plain(sample) and sample.shape == first.shape for sample in batch):
            return torchs(batch, **options)
        out = self._populated((len(batch), *first.shape), first.dtype)
        return torch.stack(batch, 0, out=out)  # type: ignore[arg-type]

    def new_shared(self, torchs: Callable[..., Any], nbytes: int, *, device: Any = "cpu") -> Any:
        """What PyTorch Geometric, and any `collate_fn` that is modelled on torch's, makes a batch
        in."""
        if torch.device(device).type != "cpu":
            return torchs(nbytes, device=device)
        return self._populated((nbytes,), torch.uint8).untyped_storage()

    def _populated(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        tensor = self.empty_tensor(shape, dtype)
        _native.populate(tensor.untyped_storage())
        return tensor


class _StatefulResults(_Results):
    """torchdata sends a worker's number and state with each batch, and its first state by
    itself."""

    def failed(self, obj: tuple[Any, Any], failure: ExceptionWrapper) -> tuple[Any, Any]:
        if dataclasses.is_dataclass(start := obj[1]) and not isinstance(start, type):
            return obj[0], dataclasses.replace(start, initial_state=failure)
        return obj[0], (failure, obj[1][1], None)


class _Context(BaseContext):
    """What torch's iterator uses of a context. The first queue that it makes is for results."""

    def __init__(self, real: Any, kind: type[_Results]) -> None:
        self._real = real or torch.multiprocessing
        self._borrowed = _borrow()
        self._pid = os.getpid()
        self._results = kind(self._borrowed)
        self._workers: list[Any] = []
        self._unclaimed = [self._results]
        self.on_use: Callable[[], None] = lambda: None

    def Queue(self, maxsize: int = 0) -> Any:
        self.on_use()
        return self._unclaimed.pop() if self._unclaimed else self._real.Queue(maxsize)

    def Event(self) -> Any:
        return self._real.Event()

    def Process(self, target: Callable[..., None], args: tuple[Any, ...]) -> Any:
        self._workers.append(self._real.Process(target=_work, args=(self._results, target, *args)))
        return self._workers[-1]

    def give_back(self) -> None:
        """Leaves the queue to a later iterator, if the workers have ended and it can be emptied."""
        if self._pid == os.getpid() and not any(worker.is_alive() for worker in self._workers):
            self._results.close()
            with suppress(OSError, MemoryError, Empty):
                while self._borrowed.qsize():
                    self._borrowed.get(0)
                _idle.append(self._borrowed)


def _work(results: _Results, loop: Callable[..., None], *arguments: Any) -> None:
    _patched = _patches.tensor_collation(results.collate, results.new_shared)
    loop(*arguments)
