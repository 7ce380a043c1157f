"""The ownership layer for PyTorch memory.

Bytes pass between Python, Rust and libtorch without a copy. They live exactly as long as someone
uses them, and nothing outside `rtorchptr.unsafe` can make them dangle.

>>> import mmap
>>> pages = mmap.mmap(-1, 16)
>>> t = rp.wrap(pages, dtype=torch.float32)
>>> pages.close()
Traceback (most recent call last):
BufferError: cannot close exported pointers exist
>>> del t
>>> pages.close()
"""

import importlib as _importlib
import typing as _typing

from . import _builds

try:
    _builds.load()
except ImportError as _error:
    if not _builds.is_command():
        raise
    from . import _doctor

    raise SystemExit(_doctor.main(_error)) from None

from . import _dynamo, interpreter, unsafe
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

_dynamo.install()

if _typing.TYPE_CHECKING:
    from . import cuda, memory, shm
else:

    def __getattr__(name: str) -> object:
        # These are imported on first use, to keep our own import short.
        if name in ("cuda", "memory", "shm"):
            return _importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
