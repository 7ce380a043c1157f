"""What torch's CUDA allocator has. Nothing here starts CUDA."""

import functools
from contextlib import suppress

import torch

from .._holders.records import Device
from .._native import track_devices

__all__ = ["gpus", "listen", "notices"]

# Why some memory is not tracked.
notices: list[str] = []


@functools.cache
def listen() -> None:
    """Has trackers hear of the allocator, from whenever the program starts CUDA."""

    def attach() -> None:
        try:
            track_devices()
        except RuntimeError:
            backend = torch.cuda.get_allocator_backend()
            notices.append(
                f"GPU memory has holders but no lines: the {backend} allocator cannot be tracked"
            )

    torch.cuda._lazy_call(attach)


def gpus(*, with_outside: bool = True) -> list[tuple[Device, int]]:
    """Each that the allocator has memory on, with how many blocks it has handed out."""
    found = []
    for index in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
        # A pluggable allocator has no figures, and after an error on the device CUDA gives none.
        with suppress(RuntimeError):
            figures = torch.cuda.memory_stats_as_nested_dict(index)
            names = "requested_bytes", "allocated_bytes", "reserved_bytes", "inactive_split_bytes"
            asked, given, reserved, split = (figures[it]["all"]["current"] for it in names)
            # Asking about any other would make a context on it.
            if reserved:
                free, total = torch.cuda.mem_get_info(index) if with_outside else (0, 0)
                outside = max(total - free - reserved, 0)
                device = Device(f"cuda:{index}", asked or given, reserved - given, split, outside)
                found.append((device, figures["allocation"]["all"]["current"]))
    return found
