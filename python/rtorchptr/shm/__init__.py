"""Send tensors between the processes of one machine, any of which may be killed.

The main calls:

    DataLoader(data, ...)         In place of torch's, with the same arguments and batches
    patch_dataloader()            The same for a loader that a framework makes
    Queue()                       In place of `multiprocessing.Queue`
    List(items)                   A dataset's list, which its workers share and do not copy
    Publisher(path)               `publish(model)` shares one copy of its weights
    Subscriber(path)              `follow(build)` gives each request the newest weights
    listen(path), connect(path)   Tensors between two separate programs
    empty(shape)                  A tensor that a queue or a connection sends with no copy

The tensors lie in an arena: an anonymous file in memory, which each process maps once. Nothing
appears in /dev/shm.

>>> queue = rp.shm.Queue(capacity="16MiB")
>>> queue.put({"step": 1, "weights": torch.ones(3)})
>>> queue.get()
{'step': 1, 'weights': tensor([1., 1., 1.])}
"""

from ._connection import Connection, Listener, Message, connect, listen
from ._list import List
from ._loader import DataLoader, Patch, patch_dataloader
from ._multiprocessing import empty
from ._queue import Queue
from ._weights.models import Models
from ._weights.publisher import Publisher
from ._weights.subscriber import Subscriber

__all__ = [
    "Connection",
    "DataLoader",
    "List",
    "Listener",
    "Message",
    "Models",
    "Patch",
    "Publisher",
    "Queue",
    "Subscriber",
    "connect",
    "empty",
    "listen",
    "patch_dataloader",
]


def __dir__() -> list[str]:
    return __all__
