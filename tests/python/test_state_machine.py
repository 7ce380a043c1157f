"""Random sequences of everything that can hold or move memory, against a model of who holds it."""

import gc
import os
from dataclasses import dataclass, field

import harness
import pytest
import rtorchptr as rp
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

SIZE = 64


@dataclass(eq=False)
class Source:
    """Bytes that are all `value`, and are scribbled on when they are freed."""

    value: int
    read_only: bool
    frees: int = 0
    bytes: bytearray = field(init=False)

    def __post_init__(self):
        self.bytes = bytearray([self.value]) * SIZE

    def free(self):
        self.frees += 1
        # This raises, and fails the test, if the bytes are still exported.
        self.bytes[:] = bytes(2 * SIZE)


@dataclass(eq=False)
class Storage:
    value: int
    # The source that it keeps alive, and the one that its bytes are in now.
    holds: Source | None
    lies_in: Source | None
    shared: bool = False
    # Stands for the address of its bytes.
    place: object = field(default_factory=object)

    def move(self):
        self.place = object()
        self.lies_in = None
        if self.holds and not self.holds.read_only:
            self.holds = None


@dataclass(eq=False)
class Tensor:
    storage: Storage


@dataclass(eq=False)
class Guard:
    source: Source | None
    value: int
    place: object
    span: range
    writes: bool
    storage: Storage

    def conflicts(self, other):
        overlap = self.place is other.place and set(self.span) & set(other.span)
        return overlap and (self.writes or other.writes)


def has(name):
    return precondition(lambda self: getattr(self, name))


PICK = st.integers(0, 99)


def pick(items, index):
    return items[index % len(items)]


class Ownership(RuleBasedStateMachine):
    """Each list has pairs: what the model says an object refers to, and the real object."""

    def __init__(self):
        super().__init__()
        # Only `collect` collects, and it looks only at what is made from here on.
        gc.disable()
        gc.freeze()
        self.sources, self.guards = [], []
        self.tensors, self.storages, self.arrays, self.weaks, self.garbage = [], [], [], [], []

    def tensor(self, index):
        model, real = pick(self.tensors, index)
        return model, real.tensor() if isinstance(real, rp.TensorPtr) else real

    @rule(read_only=st.booleans())
    def wrap(self, read_only):
        source = Source(len(self.sources) + 1, read_only)
        self.sources.append(source)
        view = memoryview(source.bytes)
        data = rp.DataPtr(view.toreadonly() if read_only else source.bytes, on_free=source.free)
        handle = rp.TensorPtr.from_storage(rp.StoragePtr.from_data_ptr(data), torch.uint8, SIZE)
        self.tensors.append((Tensor(Storage(source.value, source, source)), handle.tensor()))

    @has("tensors")
    @rule(index=PICK)
    def view(self, index):
        model, tensor = self.tensor(index)
        # A view would also keep its base, and whatever storage that is later set to.
        self.tensors.append((Tensor(model.storage), tensor.new_empty(0).set_(tensor[:SIZE])))

    @has("tensors")
    @rule(index=PICK, of_storage=st.booleans())
    def handle(self, index, of_storage):
        model, tensor = self.tensor(index)
        if of_storage:
            self.storages.append((model.storage, rp.StoragePtr(tensor)))
        else:
            self.tensors.append((model, rp.TensorPtr(tensor)))

    @has("tensors")
    @rule(index=PICK, view_of=st.sampled_from([rp.to_numpy, rp.to_memoryview, rp.wrap]))
    def array(self, index, view_of):
        model, tensor = self.tensor(index)
        self.arrays.append(((model.storage.lies_in, model.storage), view_of(tensor)))

    @has("tensors")
    @rule(
        index=PICK, start=st.integers(0, SIZE - 1), size=st.integers(1, SIZE), writes=st.booleans()
    )
    def guard(self, index, start, size, writes):
        model, tensor = self.tensor(index)
        storage, span = model.storage, range(SIZE)[start : start + size]
        if writes and storage.lies_in and storage.lies_in.read_only:
            storage.move()
        new = Guard(storage.lies_in, storage.value, storage.place, span, writes, storage)
        take, part = harness.write if writes else harness.read, tensor[span.start : span.stop]
        if any(new.conflicts(old) for old, _ in self.guards):
            with pytest.raises(BufferError, match="already borrowed"):
                take(part)
        else:
            self.guards.append((new, take(part)))

    @has("tensors")
    @rule(index=PICK, of_storage=st.booleans())
    def weak(self, index, of_storage):
        model, tensor = self.tensor(index)
        if of_storage:
            self.weaks.append((model.storage, rp.WeakStoragePtr(tensor)))
        else:
            self.weaks.append((model, rp.WeakTensorPtr(tensor)))

    @has("weaks")
    @rule(index=PICK)
    def lock(self, index):
        model, weak = pick(self.weaks, index)
        strong = weak.lock()
        assert (strong is not None) == (model in self.alive())
        if strong is not None:
            (self.tensors if isinstance(model, Tensor) else self.storages).append((model, strong))

    @has("tensors")
    @rule(index=PICK)
    def resize(self, index):
        model, tensor = self.tensor(index)
        if not model.storage.shared:
            tensor.resize_(rp.StoragePtr(tensor).nbytes + 1)
            model.storage.move()

    @has("tensors")
    @rule(index=PICK)
    def write(self, index):
        model, tensor = self.tensor(index)
        storage, fill = model.storage, tensor[:SIZE].fill_
        if storage.lies_in and storage.lies_in.read_only:
            storage.move()
        if any(guard.place is storage.place for guard, _ in self.guards):
            with pytest.raises(RuntimeError, match="borrowed"):
                fill(0)
        else:
            fill(storage.value)

    @has("tensors")
    @rule(index=PICK, other=PICK)
    def set_(self, index, other):
        (model, tensor), (other_model, other_tensor) = self.tensor(index), self.tensor(other)
        tensor.set_(other_tensor)
        model.storage = other_model.storage

    @has("tensors")
    @rule(index=PICK)
    def share(self, index):
        model, tensor = self.tensor(index)
        tensor.share_memory_()
        if not model.storage.shared:
            model.storage.move()
        model.storage.shared = True

    @rule(
        kind=st.sampled_from(["tensors", "tensors", "storages", "arrays", "weaks", "guards"]),
        index=PICK,
    )
    def close(self, kind, index):
        if items := getattr(self, kind):
            _, real = items.pop(index % len(items))
            getattr(real, "close", int)()

    @has("tensors")
    @rule(index=PICK)
    def drop_in_a_cycle(self, index):
        model, real = self.tensors.pop(index % len(self.tensors))
        cycle = [real]
        cycle.append(cycle)
        self.garbage.append(model)

    @rule()
    def collect(self):
        gc.collect()
        self.garbage.clear()

    def alive(self):
        tensors = {model for model, _ in self.tensors} | set(self.garbage)
        storages = {model.storage for model in [*tensors, *(model for model, _ in self.guards)]}
        storages |= {model for model, _ in self.storages} | {model for (_, model), _ in self.arrays}
        return tensors | storages

    @invariant()
    def each_owner_is_released_once_and_never_early(self):
        held = {model.holds for model in self.alive() if isinstance(model, Storage)}
        held |= {source for (source, _), _ in self.arrays}
        held |= {model.source for model, _ in self.guards}
        assert [source.frees for source in self.sources] == [
            source not in held for source in self.sources
        ]

    @invariant()
    def everything_still_reads_its_own_bytes(self):
        for index, (model, _) in enumerate(self.tensors):
            assert self.tensor(index)[1][SIZE - 1] == model.storage.value
        for model, storage in self.storages:
            assert storage.memoryview()[0] == model.value
        for (_, storage), array in self.arrays:
            assert array[SIZE - 1] == storage.value
        for model, guard in self.guards:
            assert guard.bytes() == bytes([model.value]) * len(model.span)
            if model.writes:
                guard.fill(model.value)

    def teardown(self):
        gc.enable()
        for items in self.tensors, self.storages, self.arrays, self.guards:
            items.clear()
        self.collect()
        self.each_owner_is_released_once_and_never_early()


TestOwnership = Ownership.TestCase
TestOwnership.settings = settings(
    max_examples=10 if os.environ.get("MEMCHECK") else 150, stateful_step_count=40
)
