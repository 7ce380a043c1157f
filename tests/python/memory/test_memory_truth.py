"""A snapshot of a random heap, against what dropping its names really frees."""

import gc
import random
import re
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import rtorchptr as rp
import torch
from rtorchptr.memory._holders import census
from support import isolated

# Every path to the random heap starts here.
HEAP = SimpleNamespace()
PREFIX = f"{__name__}.HEAP"
STEP = re.compile(r"\[[*\d]+\]|\.<\w+>\.\w+|\.\w+")


class Job:
    pass


class Builder:
    def __init__(self, seed):
        self.random, self.tensors, self.values, self.storages = random.Random(seed), [], [], {}
        for number in range(8):
            setattr(HEAP, f"v{number}", self.value(3))
        del self.tensors, self.values

    def note(self, tensor):
        storage = rp.StoragePtr(tensor)
        if (known := self.storages.get(storage.data_address)) is None or not known[0].lock():
            self.storages[storage.data_address] = rp.WeakStoragePtr(tensor), storage.nbytes
        self.tensors.append(tensor)
        return tensor

    def tensor(self):
        size, choice = self.random.randrange(8, 500), self.random.randrange(7)
        earlier = self.random.choice(self.tensors) if self.tensors else self.note(torch.ones(size))
        if choice == 0:
            return earlier
        if choice == 1:
            return self.note(earlier.detach()[:2])
        if choice == 2:
            return self.note(torch.from_numpy(np.ones(size, np.float32)))
        if choice == 3:
            leaf = self.note(torch.ones(size, requires_grad=True))
            return self.note(self.note(leaf.exp()).sin())
        if choice == 4 and earlier.requires_grad:
            return self.note(earlier.sin())
        return self.note(torch.ones(size))

    def value(self, depth):
        choice = self.random.randrange(9) if depth else 0
        if choice < 2:
            return self.tensor()
        if choice == 2 and self.values:
            return self.random.choice(self.values)
        items = [self.value(depth - 1) for _ in range(self.random.randint(1, 3))]
        if choice == 3:
            made = dict(enumerate(items))
        elif choice == 4:
            made = closure_over(items[0])
        elif choice in (5, 6):
            made = Job()
            vars(made).update(zip("abc", items, strict=False))
            made.me = made if choice == 6 else None
        else:
            made = deque(items) if choice == 7 else items
        self.values.append(made)
        return made

    def alive(self):
        gc.collect()
        return sum(nbytes for weak, nbytes in self.storages.values() if weak.lock())


def closure_over(kept):
    def inner():
        return kept

    return inner


def steps_of(path):
    return STEP.findall(path.removeprefix(PREFIX))


def covers(name, row, perhaps=False):
    """Whether all of a row is under a name, or `perhaps` some of it."""
    pairs = list(zip(steps_of(name), steps_of(row.path), strict=False))
    return len(pairs) == len(steps_of(name)) and all(
        a == b or (a[0] == b[0] == "[" and "[*]" in (a, b if perhaps else a)) for a, b in pairs
    )


def places(owner, steps):
    """Each function that would drop one of the references that these steps end with."""
    step, *rest = steps
    if step == ".grad_fn":
        return [owner.detach_] if torch.is_tensor(owner) and owner.grad_fn else []
    if step[0] == "[":
        count = len(owner) if isinstance(owner, list | deque | dict) else 0
        keys = [key for key in range(count) if step in ("[*]", f"[{key}]")]
        found = [(owner[key], lambda key=key: owner.__setitem__(key, None)) for key in keys]
    else:
        name = step[1:]
        if step.startswith(".<"):
            owner, name = getattr(owner, "__closure__", [None])[0], "cell_contents"
        found = [
            (it, lambda: setattr(owner, name, None))
            for it in [getattr(owner, name, None)]
            if it is not None
        ]
    return [it for value, drop in found for it in (places(value, rest) if rest else [drop])]


def freed_by_dropping(seed, names):
    heap = Builder(seed)
    before, drops = heap.alive(), [it for name in names for it in places(HEAP, steps_of(name))]
    assert drops, names
    while drops:
        drops.pop()()
    return before - heap.alive()


# Among what other tests have left, each of its many collections would be slow.
@pytest.mark.parametrize("seed", range(25))
@isolated
def test_dropping_a_rows_names_frees_its_bytes(seed):
    census.MOST_OTHERS = 1000
    gc.freeze()
    total = Builder(seed).alive()
    rows = [it for it in rp.memory.snapshot().holders if it.path.startswith(PREFIX)]
    assert sum(it.nbytes for it in rows) == total
    for row in rows:
        alone = [it for it in rows if covers(row.path, it) and "also held by" not in it.note]
        below = [it for it in rows if covers(row.path, it, perhaps=True)]
        least, most = (sum(it.nbytes for it in some) for some in (alone, below))
        assert least <= freed_by_dropping(seed, [row.path]) <= most, row
        if others := row.note.partition("also held by ")[2]:
            assert freed_by_dropping(seed, [row.path, *others.split(", ")]) >= row.nbytes, row
