"""Raw addresses and counts changed by hand, for talking to C and C++.

Nothing here can check an address. A wrong one, or a reference taken back twice, is a crash.

>>> handle = rp.TensorPtr(torch.ones(2))
>>> address = rp.unsafe.into_raw(handle)
>>> handle.closed
True
>>> rp.unsafe.from_raw(rp.TensorPtr, address).tensor()
tensor([1., 1.])
"""

from ._native import (
    compare_exchange_deleter,
    data_ptr,
    decref,
    delete_uncounted,
    from_arena,
    from_borrowed,
    from_new,
    from_raw,
    get_context,
    get_deleter,
    into_raw,
    mutable_get,
    new_uncounted,
    release_context,
    set_device,
    undefined_tensor,
)

__all__ = [
    "compare_exchange_deleter",
    "data_ptr",
    "decref",
    "delete_uncounted",
    "from_arena",
    "from_borrowed",
    "from_new",
    "from_raw",
    "get_context",
    "get_deleter",
    "into_raw",
    "mutable_get",
    "new_uncounted",
    "release_context",
    "set_device",
    "undefined_tensor",
]
