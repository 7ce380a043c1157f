"""Splits an object into its tensors and a pickle of the rest, and joins them again."""

import io
import os
import pickle
import weakref
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import DupFd, ForkingPickler
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_storage

from . import _native


def _tensor(index: int) -> torch.Tensor:
    """In a pickle, stands for a tensor that travels beside it. `_Unpickler` replaces it."""
    raise pickle.UnpicklingError("this pickle is only part of an item of an rtorchptr.shm.Queue")


def _is_plain(obj: Any) -> bool:
    return type(obj) is torch.Tensor and not obj.__dict__ and _native.is_plain(obj)


class Pickler(ForkingPickler):
    """Pickles what `multiprocessing` can, but sets tensors and storages in host memory aside."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: list[torch.Tensor] = []

    def reducer_override(self, obj: Any) -> Any:
        if _is_plain(obj):
            self.tensors.append(obj)
            return _tensor, (len(self.tensors) - 1,)
        # Not `isinstance`, which a mock or a proxy passes.
        if not issubclass(type(obj), (torch.Tensor, torch.UntypedStorage)):
            return NotImplemented
        if obj.device.type not in ("cpu", "meta"):
            return self.reduce_on_device(obj)
        if isinstance(obj, torch.UntypedStorage):
            whole = torch.empty(0, dtype=torch.uint8, device=obj.device).set_(obj)
            return _storage, (whole,)
        if type(obj) not in (torch.Tensor, torch.nn.Parameter):
            return NotImplemented
        # `multiprocessing` has torch's reducers for these two. Their own lead to storages instead.
        return obj.__reduce_ex__(pickle.DEFAULT_PROTOCOL)

    def reduce_on_device(self, obj: Any) -> Any:
        raise TypeError(
            f"a {obj.device.type.upper()} tensor cannot go through shared memory: this one is on "
            f"{obj.device}. Call cpu() first, or use torch.multiprocessing"
        )


def _storage(whole: torch.Tensor) -> torch.UntypedStorage:
    return whole.untyped_storage()


def _rebuild_tensor_v3(storage: torch.UntypedStorage, *arguments: Any) -> Any:
    """For the newer dtypes torch pickles an untyped storage, and expects a typed one back."""
    torch_: Any = torch
    typed = torch_.TypedStorage(wrap_storage=storage, dtype=torch.uint8, _internal=True)
    return torch_._utils._rebuild_tensor_v3(typed, *arguments)


def _rebuild_sparse_tensor(layout: torch.layout, data: tuple[Any, ...]) -> torch.Tensor:
    """torch's keeps each result in a list, which only `torch.load` empties."""
    if layout != torch.sparse_coo:
        return torch.sparse_compressed_tensor(*data, layout=layout, check_invariants=False)
    indices, values, size, coalesced = data
    return torch.sparse_coo_tensor(
        indices, values, size, check_invariants=False, is_coalesced=coalesced
    )


_REPLACED = {it.__name__: it for it in (_rebuild_tensor_v3, _rebuild_sparse_tensor)}


class _Unpickler(pickle.Unpickler):
    tensors: list[torch.Tensor]

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == _tensor.__name__:
            return self.tensors.__getitem__
        if module == "torch._utils" and name in _REPLACED:
            return _REPLACED[name]
        return super().find_class(module, name)


def split(obj: Any, kind: type[Pickler]) -> tuple[list[torch.Tensor], bytes]:
    if _is_plain(obj):
        return [obj], b""
    file = io.BytesIO()
    pickler = kind(file)
    pickler.dump(obj)
    return pickler.tensors, file.getvalue()


def join(tensors: list[torch.Tensor], data: bytes) -> Any:
    if not data:
        return tensors[0]
    if not tensors:
        return pickle.loads(data)
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.tensors = tensors
    return unpickler.load()


def _reduce_storage(storage: torch.UntypedStorage) -> Any:
    """For `multiprocessing` itself. torch would move the storage out of its arena to share it."""
    exported = _native.export_storage(storage)
    if exported is None:
        return reduce_storage(storage)  # type: ignore[no-untyped-call]
    fd, place = exported
    if (popen := get_spawning_popen()) is not None:
        # Here `DupFd` only notes the number, which must stay open until the child has started.
        weakref.finalize(popen, os.close, fd)
        return _rebuild_storage, (DupFd(fd), place)
    try:
        return _rebuild_storage, (DupFd(fd), place)
    finally:
        os.close(fd)


def _rebuild_storage(duplicate: Any, place: list[int]) -> torch.UntypedStorage:
    fd = duplicate.detach()
    try:
        return _native.import_storage(fd, place)
    finally:
        os.close(fd)


ForkingPickler.register(torch.UntypedStorage, _reduce_storage)
