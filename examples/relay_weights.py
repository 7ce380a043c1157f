"""Takes a version of some weights to other machines, over `torch.distributed`.

Each machine has one process in the group. That on the trainer's subscribes, and calls `send` for
each new version. The others call `receive` as often, and publish for their own machine's workers.
"""

from typing import Any

import rtorchptr as rp
import torch
import torch.distributed as dist


def send(weights: rp.shm.Subscriber) -> None:
    """On rank 0. Tied weights travel once."""
    named = weights.latest()
    distinct = {id(tensor): tensor for tensor in named.values()}
    kinds = {key: (tensor.shape, tensor.dtype) for key, tensor in distinct.items()}
    keys = {name: id(tensor) for name, tensor in named.items()}
    dist.broadcast_object_list([weights.version, kinds, keys], src=0)
    for tensor in distinct.values():
        dist.broadcast(tensor.contiguous(), src=0)


def receive(publisher: rp.shm.Publisher) -> int:
    """On every other rank. Its workers see nothing of a version until all of it has come."""
    header: list[Any] = [None] * 3
    dist.broadcast_object_list(header, src=0)
    number, kinds, keys = header
    distinct = {key: torch.empty(shape, dtype=dtype) for key, (shape, dtype) in kinds.items()}
    for tensor in distinct.values():
        dist.broadcast(tensor, src=0)
    return publisher.publish({name: distinct[key] for name, key in keys.items()}, number=number)
