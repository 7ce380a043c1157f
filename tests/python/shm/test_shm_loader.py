"""Our `DataLoader` beside torch's."""

import functools
import inspect
import os
import resource
import signal
import threading
import traceback

import numpy as np
import pytest
import rtorchptr as rp
import torch
from shm_support import MiB, arena_of, as_a_main_process, filled, in_child, is_all, tighten
from support import isolated
from torch.utils import data
from torch.utils.data._utils.collate import default_collate_fn_map

pytestmark = [
    pytest.mark.not_under_memcheck,
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
LOADERS = [rp.shm.DataLoader, data.DataLoader]
# For what cannot be pickled. From Python 3.14, workers are not forked unless that is asked for.
forking = functools.partial(rp.shm.DataLoader, multiprocessing_context="fork")


class Samples(data.Dataset):
    def __init__(self, make, length=11):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def mixed(index):
    noise = torch.rand(2, 3).T
    return {"noise": noise, "pair": (np.full(2, index), torch.tensor(index)), "weight": index / 2}


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info().id
        return (torch.tensor([worker, step]) for step in range(4 + 5 * worker))


def padded(batch):
    return data.default_collate(batch)["noise"][1:], len(batch)


def test_it_takes_the_same_arguments():
    assert inspect.signature(rp.shm.DataLoader) == inspect.signature(data.DataLoader)
    assert issubclass(rp.shm.DataLoader, data.DataLoader)


@pytest.mark.parametrize(
    ("dataset", "arguments"),
    [
        (Samples(mixed), {"batch_size": 3, "num_workers": 0, "shuffle": True}),
        (Samples(mixed), {"batch_size": 3, "shuffle": True, "drop_last": True}),
        (Samples(mixed), {"batch_size": 4, "collate_fn": padded, "persistent_workers": True}),
        (Samples(mixed), {"batch_size": None, "prefetch_factor": 1}),
        (Samples(mixed), {"batch_sampler": [[3, 1], [2]], "worker_init_fn": torch.manual_seed}),
        (Stream(), {"batch_size": 2}),
    ],
)
def test_it_gives_the_same_batches_in_the_same_order(dataset, arguments):
    def two_epochs(kind):
        torch.manual_seed(0)
        loader = kind(dataset, **{"num_workers": 2, **arguments})
        return [list(loader), list(loader), torch.rand(1)]

    torch.testing.assert_close(*map(two_epochs, LOADERS), rtol=0, atol=0)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_it_works_with_workers_that_are_not_forked(method):
    rows = torch.arange(12.0).reshape(6, 2)
    loader = rp.shm.DataLoader(rows, 2, num_workers=1, multiprocessing_context=method)
    batches = list(loader)
    assert torch.equal(torch.cat(batches), rows) and all(map(arena_of, batches))
    assert loader.multiprocessing_context.get_start_method() == method


@pytest.mark.parametrize(
    "make",
    [
        lambda index: 1 // (index - 3),
        lambda index: torch.ones(index + 1),
        lambda index: torch.ones(2, requires_grad=True),
        lambda index: torch.ones(2, dtype=[torch.int64, torch.float32][index % 2]),
        lambda index: [torch.ones(2), None][index % 2],
        lambda index: torch.eye(2).to_sparse(),
        lambda index: object(),
    ],
)
def test_it_raises_the_same_errors(make):
    def failure(kind):
        try:
            list(kind(Samples(make), 2, num_workers=1, multiprocessing_context="fork"))
        except Exception as error:
            # An iterator that is left to the collector takes torch five seconds to shut down.
            traceback.clear_frames(error.__traceback__)
            lines = str(error).strip().splitlines()
            return type(error), lines[0], lines[-1]

    ours, theirs = map(failure, LOADERS)
    assert ours == theirs is not None


def test_a_dead_worker_and_a_slow_one_are_reported():
    def check():
        dying = Samples(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        with pytest.raises(RuntimeError, match=r"DataLoader worker \(pid"):
            list(rp.shm.DataLoader(dying, num_workers=1))
        gate = torch.multiprocessing.Event()
        batches = iter(
            rp.shm.DataLoader(Samples(lambda _: gate.wait()), num_workers=1, timeout=0.1)
        )
        with pytest.raises(RuntimeError, match="timed out after 0.1 seconds"):
            next(batches)
        gate.set()

    in_child(as_a_main_process, check)


def test_a_batch_that_cannot_be_pickled_is_an_error():
    loader = forking(range(3), num_workers=1, collate_fn=lambda _: threading.Lock())
    with pytest.raises(TypeError, match="cannot pickle") as raised:
        list(loader)
    traceback.clear_frames(raised.tb)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_batches_are_pinned():
    rows = torch.arange(12.0).reshape(6, 2)
    batches = list(rp.shm.DataLoader(rows, 2, num_workers=2, pin_memory=True))
    assert torch.equal(torch.cat(batches), rows) and all(batch.is_pinned() for batch in batches)


def test_batches_pass_through_the_pinning_thread(monkeypatch):
    accelerator = {
        "is_available": lambda: True,
        "current_accelerator": lambda **_: torch.device("cuda"),
        "current_device_index": lambda: 0,
        "set_device_index": lambda _: None,
    }
    for name, stand_in in accelerator.items():
        monkeypatch.setattr(torch.accelerator, name, stand_in)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: -tensor)
    loader = rp.shm.DataLoader(range(6), 2, num_workers=2, pin_memory=True)
    threads = torch.get_num_threads()
    assert [torch.cat(list(loader)).tolist() for _ in range(2)] == [[0, -1, -2, -3, -4, -5]] * 2
    torch.set_num_threads(threads)


def test_workers_collate_straight_into_the_arena():
    def collate(batch):
        stacked = data.default_collate(batch)
        return stacked, stacked.data_ptr()

    for make in [torch.ones, np.ones]:
        loader = forking(Samples(lambda _, f=make: f(3)), 4, num_workers=1, collate_fn=collate)
        # A forked worker has the arena at the same address.
        assert all(batch.data_ptr() == address for batch, address in loader)


def test_an_abandoned_epoch_leaves_nothing_for_the_next():
    loader = rp.shm.DataLoader(range(20), num_workers=2, prefetch_factor=4)
    assert next(iter(loader)) == 0
    assert [(int(a), int(b)) for a, b in zip(loader, loader, strict=True)] == [
        (index, index) for index in range(20)
    ]


def test_keeping_every_batch_never_stalls_it():
    def keep():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        small = rp.shm.DataLoader(Samples(lambda index: torch.tensor(index), 600), num_workers=2)
        epochs = [list(small), list(small)]
        assert all(torch.cat(epoch).tolist() == list(range(600)) for epoch in epochs)
        assert arena_of(epochs[0][0]) == arena_of(epochs[1][0])

        # Far more than a queue's usual capacity, though only a page of each is touched.
        def large(_):
            patched = default_collate_fn_map[torch.Tensor]
            results = inspect.getclosurevars(patched).nonlocals["replacement"].__self__
            return results.empty_tensor(128 * MiB, torch.uint8)[:8].fill_(1)

        kept = list(rp.shm.DataLoader(range(24), num_workers=1, collate_fn=large))
        assert len({batch.data_ptr() for batch in kept}) == 24
        assert all(is_all(batch, 1) for batch in kept)

    in_child(as_a_main_process, keep)


def test_iterating_makes_no_second_loader_to_finalise():
    class Tidy(rp.shm.DataLoader):
        def __del__(self):
            ended.append(True)

    ended, loader = [], Tidy(range(2), num_workers=1)
    assert len(list(loader)) == 2 and not ended


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_FSIZE"])
@isolated
def test_it_grows_as_it_needs_under_a_limit(limit):
    def make(index):
        return {"stacked": filled(2 * MiB, index), "bytes": bytes([index]) * MiB}

    def collate(batch):
        return data.default_collate(batch), batch[0]["stacked"]

    torch.set_num_threads(1)
    tighten(getattr(resource, limit), 1024 * MiB if limit == "RLIMIT_AS" else 32 * MiB)
    kept = list(forking(Samples(make, 100), 2, num_workers=1, collate_fn=collate))
    assert len({arena_of(first) for _, first in kept}) > 1
    for number, (batch, first) in enumerate(kept):
        assert is_all(first, 2 * number) and is_all(batch["stacked"][1], 2 * number + 1)
        assert batch["bytes"][1] == bytes([2 * number + 1]) * MiB


@isolated
def test_many_workers_and_many_small_batches_fit_within_limits():
    torch.set_num_threads(1)
    tighten(resource.RLIMIT_AS, 1536 * MiB)
    loader = forking(Samples(lambda _: filled(MiB, 1), 300), num_workers=8)
    assert len(list(loader)) == 300
    tighten(resource.RLIMIT_FSIZE, 32 * MiB)
    loader = forking(Samples(lambda _: [torch.ones(1)] * 20, 600), num_workers=1)
    # The second has a new queue, as small as the limit makes it.
    assert len(list(zip(loader, loader, strict=True))) == 600


def test_what_is_in_torchs_shared_memory_is_not_copied(tmp_path):
    table = torch.zeros(4).share_memory_()
    torch.save(torch.ones(4), tmp_path / "saved")
    mapped = torch.load(tmp_path / "saved", mmap=True)
    for item in [(table[1:], mapped), (torch.nn.Parameter(table), mapped)]:
        loader = forking(range(2), num_workers=1, collate_fn=lambda _, item=item: item)
        for shared, copied in loader:
            table += 1
            assert torch.equal(shared, item[0]) and arena_of(copied) and is_all(copied, 1)


def test_a_workers_error_keeps_its_message_whatever_its_class():
    class Local(KeyError):
        pass

    def only_in_the_worker(_):
        globals()["Late"] = type("Late", (OSError,), {})
        raise globals()["Late"]("shard 7")

    def local(_):
        raise Local("shard 7")

    for fail, nearest in [(local, KeyError), (only_in_the_worker, OSError)]:
        with pytest.raises(nearest, match="L(ocal|ate): '?shard 7") as raised:
            list(forking(Samples(fail), num_workers=1))
        traceback.clear_frames(raised.tb)


def test_a_patch_lasts_until_the_last_is_undone():
    def is_ours():
        return bool(arena_of(next(iter(loader))))

    loader = data.DataLoader(range(2), num_workers=1)
    outer = rp.shm.patch_dataloader()
    with rp.shm.patch_dataloader() as inner:
        assert is_ours() and list(data.DataLoader(range(1))) == [0]
    inner.undo()
    assert is_ours()
    outer.undo()
    assert not is_ours()
