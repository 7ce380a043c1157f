"""Ten times the work should take ten times as long, and what is merely kept should cost nothing."""

import pickle

import pytest
import rtorchptr as rp
import torch
from turns import race, timed

pytestmark = pytest.mark.usefixtures("one_thread")


def with_gaps(count):
    """A queue, and the tensors that it has given, of which every other is still to be dropped."""
    queue, small = rp.shm.Queue(), torch.ones(16)
    return queue, [queue.put(small) or queue.get() for _ in range(count)]


def dropping(count):
    _, kept = with_gaps(count)
    return timed(lambda: kept.__delitem__(slice(None, None, 2)))()


def round_trips_beside(count):
    (queue, kept), larger = with_gaps(count), torch.ones(1024)
    del kept[::2]
    return timed(lambda: [queue.put(larger) or queue.get().shape for _ in range(1000)])()


def through_a_queue(item):
    queue = rp.shm.Queue()
    return timed(lambda: queue.put(item) or queue.get())()


def columns(count):
    return through_a_queue(torch.ones(64, count // 10).unbind(1)[::2])


def windows(count):
    return through_a_queue(torch.ones(count, 32)[:, 0].unfold(0, count // 20, 1))


@pytest.mark.parametrize("work", [dropping, round_trips_beside, columns, windows])
def test_growth(note, work):
    contenders = {"10,000": lambda: work(10_000), "100,000": lambda: work(100_000)}
    note(race(work.__name__.replace("_", " "), contenders, repeats=1, warm_ups=0, peer="100,000"))


def test_large_bytes(note):
    queue, item = rp.shm.Queue(), b"x" * (64 << 20)
    contenders = {
        "rp.shm": timed(lambda: queue.put(item) or queue.get()),
        "pickle": timed(lambda: pickle.loads(pickle.dumps(item))),
    }
    note(race("64 MiB of bytes", contenders, repeats=2, peer="pickle"))
