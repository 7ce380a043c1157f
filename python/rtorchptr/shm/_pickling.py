"""Splits an object into its tensors and a pickle of the rest, and joins them again."""

import io
import pickle
from collections.abc import Callable
from multiprocessing import AuthenticationError
from multiprocessing.reduction import ForkingPickler
from typing import Any, Literal

import numpy as np
import torch

from . import _native
from ._pieces import LARGE, Reader, Writer, as_tensor

# Starts the bytes of an item whose pickle is in its last tensors, and is followed by how many those
# are.
_IN_PIECES = b"\x02"


def _tensor(index: int) -> torch.Tensor:
    """In a pickle, stands for a tensor that travels beside it. `_Unpickler` replaces it."""
    raise pickle.UnpicklingError("this pickle is only part of an item of an rtorchptr.shm.Queue")


class _Beside:
    def __init__(self, index: int) -> None:
        self.index = index

    def __reduce__(self) -> Any:
        return _tensor, (self.index,)


class Pickler(ForkingPickler):
    """Pickles what `multiprocessing` can, but sets tensors and storages in host memory aside."""

    def __init__(self, file: Writer) -> None:
        super().__init__(file)
        self.tensors: list[torch.Tensor] = []
        # torch's pickles of storages in its own shared memory. Each holds one until it is loaded.
        self.handles: list[bytes] = []

    def reducer_override(self, obj: Any) -> Any:
        if _native.is_plain(obj):
            self.tensors.append(obj)
            return _tensor, (len(self.tensors) - 1,)
        if type(obj) in (np.ndarray, np.memmap):
            is_large = obj.nbytes >= LARGE and not obj.dtype.hasobject
            return _reduce_array(obj) if is_large else NotImplemented
        # Not `isinstance`, which a mock or a proxy passes.
        if not issubclass(type(obj), (torch.Tensor, torch.UntypedStorage)):
            return NotImplemented
        if obj.device.type not in ("cpu", "meta"):
            return self.reduce_on_device(obj)
        if isinstance(obj, torch.UntypedStorage):
            if _native.is_in_torchs_shared_memory(obj):
                return self.reduce_shared(obj)
            whole = torch.empty(0, dtype=torch.uint8, device=obj.device).set_(obj)
            return _storage, (whole,)
        _native.check_is_leaf(obj)
        if type(obj) not in (torch.Tensor, torch.nn.Parameter) and type(obj) in self.dispatch_table:
            return NotImplemented
        is_parameter = isinstance(obj, torch.nn.Parameter)
        if obj.requires_grad and obj.layout is not torch.strided and not is_parameter:
            # torch's own pickle of a sparse tensor loses that.
            vars(detached := obj.detach()).update(vars(obj))
            return torch.Tensor.requires_grad_, (detached,)
        # `multiprocessing` has torch's reducers for these two. Their own lead to storages instead.
        return _without_the_storage(obj, obj.__reduce_ex__(pickle.DEFAULT_PROTOCOL))

    def reduce_shared(self, storage: torch.UntypedStorage) -> Any:
        """torch asks the sender for its descriptor, so a copy goes along in case that has ended."""
        whole = torch.empty(0, dtype=torch.uint8).set_(storage)
        self.tensors.append(whole)
        self.handles.append(handle := bytes(ForkingPickler.dumps(storage)))
        return _shared_or_copy, (handle, _Beside(len(self.tensors) - 1))

    def reduce_on_device(self, obj: Any) -> Any:
        raise TypeError(
            f"a {obj.device.type.upper()} tensor cannot go through shared memory: this one is on "
            f"{obj.device}. Call cpu() first, or use torch.multiprocessing"
        )


def _without_the_storage(tensor: torch.Tensor, reduced: Any) -> Any:
    """A subclass, or a tensor with attributes, would otherwise take all of its storage along."""
    torch_: Any = torch
    dense = torch_._utils._rebuild_tensor_v2, torch_._utils._rebuild_tensor_v3
    if reduced[0] is not torch_._tensor._rebuild_from_type_v2 or reduced[1][0] not in dense:
        return reduced
    _, kind, _, state = reduced[1]
    with torch._C.DisableTorchFunctionSubclass():
        bare = tensor.detach().requires_grad_(tensor.requires_grad)
    return (reduced[0], (_same, kind, (bare,), state)) if _native.is_plain(bare) else reduced


def _shared_or_copy(handle: bytes, copy: torch.Tensor) -> Any:
    try:
        return pickle.loads(handle)
    except (EOFError, ConnectionError, FileNotFoundError, AuthenticationError):
        # The sender has ended.
        return copy.untyped_storage()


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _reduce_array(array: np.ndarray[Any, Any]) -> Any:
    order: Literal["C", "F"] = "F" if array.flags.fnc else "C"
    flat = np.asarray(array, order=order).reshape(-1, order=order).view(np.uint8)
    tensor = as_tensor(flat)
    # An array travels by value, wherever it is.
    if _native.is_in_arena(tensor.untyped_storage()):
        tensor = tensor.clone()
    return _array, (tensor, array.shape, array.dtype, order, type(array))


def _array(
    tensor: torch.Tensor,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    order: Literal["C", "F"],
    kind: type[np.ndarray[Any, Any]],
) -> np.ndarray[Any, Any]:
    """A copy, so that it holds none of the capacity."""
    return np.ndarray(shape, dtype, tensor.numpy().data, order=order).view(kind).copy(order)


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


def send(
    obj: Any,
    kind: type[Pickler],
    put: Callable[[list[torch.Tensor], bytes, float | None], None],
    timeout: float | None,
) -> None:
    """Splits `obj`, and has `put` send the parts."""
    pickler = kind(file := Writer())
    try:
        pickler.dump(obj)
        if max(map(len, file.pieces)) < 2 * LARGE:
            put(pickler.tensors, b"".join(file.pieces), timeout)
        else:
            tensors = [*pickler.tensors, *map(as_tensor, file.pieces)]
            put(tensors, b"%b%d" % (_IN_PIECES, len(file.pieces)), timeout)
    except BaseException:
        for handle in pickler.handles:
            pickle.loads(handle)
        raise


def join(tensors: list[torch.Tensor], data: bytes) -> Any:
    if not tensors:
        return pickle.loads(data)
    is_in_pieces = data.startswith(_IN_PIECES)
    file = (
        io.BufferedReader(Reader(tensors[-int(data[1:]) :])) if is_in_pieces else io.BytesIO(data)
    )
    unpickler = _Unpickler(file)
    unpickler.tensors = tensors
    return unpickler.load()
