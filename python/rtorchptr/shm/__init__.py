"""Tensors between processes, at the speed of memory and through any crash.

>>> queue = rp.shm.Queue(capacity="16MiB")
>>> queue.put({"step": 1, "weights": torch.ones(3)})
>>> queue.get()
{'step': 1, 'weights': tensor([1., 1., 1.])}
"""

from . import _multiprocessing
from ._connection import Connection, Listener, Message, connect, listen
from ._loader import DataLoader, Patch, patch_dataloader
from ._native import empty
from ._queue import Queue
from ._weights import Publisher, Subscriber

__all__ = [
    "Connection",
    "DataLoader",
    "Listener",
    "Message",
    "Patch",
    "Publisher",
    "Queue",
    "Subscriber",
    "connect",
    "empty",
    "listen",
    "patch_dataloader",
]

_multiprocessing.install()
