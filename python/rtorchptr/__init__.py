"""Share, track and send the memory of PyTorch tensors, from Python and Rust.

The main calls, after `import rtorchptr as rp`:

    rp.wrap(obj)              A tensor over a buffer, a map or another library's array, with no copy
    rp.to_numpy(t)            An array over a tensor, valid whatever happens to the tensor
    rp.memory.track()         Which line allocated the tensors that are alive
    rp.memory.holders(t)      What keeps a tensor alive
    rp.memory.limit("2GiB")   An exception before the machine runs out of memory
    rp.shm.DataLoader(data)   torch's loader, with a faster way from its workers
    rp.shm.Queue()            A `multiprocessing.Queue` for tensors
    rp.shm.Publisher(path)    One copy of a model for all its workers, which each use a `Subscriber`

In a shell, `rtorchptr run script.py` reports a script's leaks, and `rtorchptr new NAME` starts an
extension in Rust. `help(rp.memory)`, `help(rp.shm)` and `help(rp.cuda)` have more.

Memory lives as long as someone uses it, so closing a wrapped source is an error and not a crash:

>>> import mmap
>>> pages = mmap.mmap(-1, 16)
>>> t = rp.wrap(pages, dtype=torch.float32)
>>> pages.close()
Traceback (most recent call last):
BufferError: cannot close exported pointers exist
>>> del t
>>> pages.close()

Most programs need none of the classes below. Use `WeakStoragePtr` to see whether memory has been
freed, `TensorPtr` to see libtorch's count of references, and `DataPtr` for a callback when torch
has finished with a buffer. The others are libtorch's own types, for those who know its C++.
"""

import importlib as _importlib
import typing as _typing

from . import _builds

_builds.load()

from . import interpreter, unsafe
from ._native import (
    Allocator,
    Counters,
    DataPtr,
    DataPtrInfo,
    GeneratorPtr,
    IValue,
    MaybeOwned,
    Nested,
    StorageCreate,
    StoragePtr,
    StorageRequest,
    StrictBorrows,
    TensorPtr,
    WeakStoragePtr,
    WeakTensorPtr,
    __version__,
    counters,
    flush,
    strict_borrows,
    to_memoryview,
    to_numpy,
    wrap,
)

if _typing.TYPE_CHECKING:
    from . import cuda, memory, shm
else:

    def __getattr__(name: str) -> object:
        # These are imported on first use, to keep our own import short.
        if name in ("cuda", "memory", "shm"):
            return _importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def load_ipython_extension(shell: object) -> None:
    """`%load_ext rtorchptr` calls this, and `%%rtorchptr` then tracks a cell."""
    from .memory._notebook import register

    register(shell)


__all__ = [
    "Allocator",
    "Counters",
    "DataPtr",
    "DataPtrInfo",
    "GeneratorPtr",
    "IValue",
    "MaybeOwned",
    "Nested",
    "StorageCreate",
    "StoragePtr",
    "StorageRequest",
    "StrictBorrows",
    "TensorPtr",
    "WeakStoragePtr",
    "WeakTensorPtr",
    "__version__",
    "counters",
    "cuda",
    "flush",
    "interpreter",
    "memory",
    "shm",
    "strict_borrows",
    "to_memoryview",
    "to_numpy",
    "unsafe",
    "wrap",
]


def __dir__() -> list[str]:
    return __all__
