"""Every change that the package makes to Python's or torch's own functions.

Importing makes none. Each comes with the first call that needs it, passes on what is not ours to
whatever was there before, and is undone when nothing refers to its `Patch` any more.
`docs/architecture.md` lists them.
"""

import functools
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

from ._native import Swap

P = ParamSpec("P")
T = TypeVar("T")
# A replacement is given the function that it replaces, and then that function's arguments.
Replacement = Callable[..., Any]


class Patch:
    """Some functions, replaced for as long as this lives.

    Where another library has since put its own in front, ours stays and only passes calls on.
    """

    def __init__(self) -> None:
        self._swaps: list[Swap] = []

    def _around(self, previous: Callable[..., Any], replacement: Replacement) -> Any:
        patch = weakref.ref(self)

        @functools.wraps(previous)
        def patched(*arguments: Any, **keywords: Any) -> Any:
            if patch() is None:
                return previous(*arguments, **keywords)
            return replacement(previous, *arguments, **keywords)

        return patched

    def attribute(
        self, owner: object, name: str, replacement: Replacement, *, static: bool = False
    ) -> None:
        """Replaces a function of a class or a module."""
        ours = self._around(getattr(owner, name), replacement)
        self._swaps.append(Swap(owner, name, staticmethod(ours) if static else ours))

    def item(self, table: dict[Any, Any], key: object, replacement: Replacement) -> None:
        """Replaces a function in a dictionary."""
        self._swaps.append(Swap(table, key, self._around(table[key], replacement)))


def shared(make: Callable[P, T]) -> Callable[P, T]:
    """Has every user get the same patch, or holder of one, so that the last to let go undoes it."""
    latest: weakref.ref[T] | None = None

    @functools.wraps(make, updated=())
    def get(*arguments: P.args, **keywords: P.kwargs) -> T:
        nonlocal latest
        made = (latest and latest()) or make(*arguments, **keywords)
        latest = weakref.ref(made)
        return made

    return get


@functools.cache
def in_forked_children(callback: Callable[[], object]) -> None:
    """Python has no way to take this back."""
    os.register_at_fork(after_in_child=callback)


@shared
def mapped_storages(on_mapped: Callable[[torch.UntypedStorage, bool], None]) -> Patch:
    """Calls `on_mapped(storage, is_shared)` when torch maps one, which no allocator hears of."""

    def report(is_shared: bool, /, make: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        result = make(*arguments, **named)
        # Each gives a new storage, or moves the one that it is a method of.
        on_mapped(result if isinstance(result, torch.UntypedStorage) else arguments[0], is_shared)
        return result

    patch, report_shared = Patch(), functools.partial(report, True)
    patch.attribute(
        torch.UntypedStorage, "from_file", functools.partial(report, False), static=True
    )
    for name in "_new_shared_fd_cpu", "_new_shared_filename_cpu", "_new_using_fd_cpu":
        patch.attribute(torch.UntypedStorage, name, report_shared, static=True)
    for name in "_share_fd_cpu_", "_share_filename_cpu_":
        patch.attribute(torch.UntypedStorage, name, report_shared)
    return patch


@shared
def arena_storages(
    is_in_arena: Callable[[torch.UntypedStorage], bool],
    reduce: Callable[[torch.UntypedStorage], Any],
) -> Patch:
    """Tells torch and `multiprocessing` that a storage in an arena is shared already.

    torch knows shared memory by its deleter, and has no hook for another kind. It would move such a
    storage to its own shared memory, away from the processes that have it.
    """
    from multiprocessing.reduction import ForkingPickler

    def in_arena(ours: Callable[[torch.UntypedStorage], Any]) -> Replacement:
        return lambda previous, storage, *arguments, **keywords: (
            ours(storage) if is_in_arena(storage) else previous(storage, *arguments, **keywords)
        )

    patch, reducers = Patch(), ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    patch.attribute(torch.UntypedStorage, "is_shared", in_arena(lambda _: True))
    patch.attribute(torch.UntypedStorage, "share_memory_", in_arena(lambda storage: storage))
    patch.item(reducers, torch.UntypedStorage, in_arena(reduce))
    return patch


@shared
def loader_iterators(iterate: Replacement, initialise: Replacement) -> Patch:
    """Has `iterate(previous, loader)` make the iterator of every `DataLoader`, and `initialise`
    start those of subclasses that make their own."""
    patch = Patch()
    patch.attribute(torch.utils.data.DataLoader, "_get_iterator", iterate)
    patch.attribute(torch.utils.data.dataloader._BaseDataLoaderIter, "__init__", initialise)
    return patch


def tensor_collation(collate: Replacement, new_shared: Replacement) -> Patch:
    """In a loader's worker, has `collate` stack tensors, also for a user's own `collate_fn`."""
    from torch.utils.data._utils.collate import collate_tensor_fn, default_collate_fn_map

    patch = Patch()
    patch.attribute(torch.UntypedStorage, "_new_shared", new_shared, static=True)
    if default_collate_fn_map.get(torch.Tensor) is collate_tensor_fn:
        patch.item(default_collate_fn_map, torch.Tensor, collate)
    return patch


class _Disguised:
    """A method of `Tensor` that equals the one that it replaces. `__torch_function__` is given
    whatever the class has, and subclasses look that up in their tables."""

    def __init__(self, name: str, before: Callable[[torch.Tensor, str], None]) -> None:
        self._previous, self._before = getattr(torch.Tensor, name), before
        self._name = "pickling" if name == "__reduce_ex__" else name
        functools.update_wrapper(self, self._previous)

    def __call__(self, tensor: torch.Tensor, /, *arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling():
            self._before(tensor, self._name)
        return self._previous(tensor, *arguments, **keywords)

    def __get__(self, tensor: object, _: object = None) -> Any:
        return self if tensor is None else types.MethodType(self, tensor)

    def __eq__(self, other: object) -> bool:
        return other is self or other == self._previous

    def __hash__(self) -> int:
        return hash(self._previous)


def unseen_by_the_dispatcher(
    event_has_finished: Callable[[int], None],
    stream_has_finished: Callable[[torch.Stream], None],
    reads: Callable[[torch.Tensor, str], None],
) -> Patch:
    """Tells of a query that says yes, and of the reads of a tensor that are no operators."""

    def of_event(query: Callable[..., bool], event: torch.cuda.Event) -> bool:
        if has_finished := query(event):
            event_has_finished(event.cuda_event)
        return has_finished

    def of_stream(query: Callable[..., bool], stream: torch.cuda.Stream) -> bool:
        if has_finished := query(stream):
            stream_has_finished(stream)
        return has_finished

    patch = Patch()
    patch.attribute(torch.cuda.Event, "query", of_event)
    patch.attribute(torch.cuda.Stream, "query", of_stream)
    for name in "tolist", "__reduce_ex__":
        patch._swaps.append(Swap(torch.Tensor, name, _Disguised(name, reads)))
    return patch


def immediate_exit(before_exit: Callable[[], int]) -> Patch:
    """A forked child ends by `os._exit`, which skips `atexit`. `before_exit` gives the status to
    have in place of 0."""

    def leave(previous: Callable[[int], None], status: int) -> None:
        try:
            ours = before_exit()
            status = status or ours
        finally:
            previous(status)

    patch = Patch()
    patch.attribute(os, "_exit", leave)
    return patch


def uncaught_exceptions(
    before_shown: Callable[[BaseException | None], object], shell: object
) -> Patch:
    """Calls `before_shown(error)` when an exception is about to end the program, a thread, or a
    cell in IPython's `shell`."""

    def in_main(
        previous: Callable[..., None], kind: type, error: BaseException, calls: object
    ) -> None:
        before_shown(error)
        previous(kind, error, calls)

    def in_thread(previous: Callable[..., None], facts: threading.ExceptHookArgs) -> None:
        before_shown(facts.exc_value)
        previous(facts)

    def in_cell(previous: Callable[..., None], *arguments: object, **keywords: object) -> None:
        before_shown(sys.exception())
        previous(*arguments, **keywords)

    patch = Patch()
    if shell:
        patch.attribute(type(shell), "showtraceback", in_cell)
    patch.attribute(sys, "excepthook", in_main)
    patch.attribute(threading, "excepthook", in_thread)
    return patch
