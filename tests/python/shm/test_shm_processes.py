"""Start methods, deaths and signals."""

import collections
import contextlib
import itertools
import mmap
import os
import random
import resource
import signal
import threading
import time
from queue import Empty, Full

import numpy as np
import pytest
import rtorchptr as rp
import torch
from shm_support import (
    FORK,
    PATIENCE,
    MiB,
    as_a_main_process,
    eventually,
    filled,
    finish,
    in_child,
    is_all,
    is_asleep,
    kill,
    put_and_get_forever,
    running,
    start,
    stop_with_the_lock,
)
from support import run_python

pytestmark = pytest.mark.not_under_memcheck


def double_everything(requests, replies, argument):
    argument *= 2
    for tensor in iter(requests.get, None):
        replies.put(tensor.mul_(2))
    replies.put(rp.shm.empty(2).fill_(5))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_start_method_shares_what_it_should(method):
    requests, replies = rp.shm.Queue(), rp.shm.Queue()
    argument = rp.shm.empty(4).fill_(1)
    address = argument.data_ptr()
    sent = [torch.ones(4), requests.empty_tensor(4).fill_(1), rp.shm.empty(4).fill_(1)]
    with running(double_everything, requests, replies, argument, method=method):
        for tensor in sent:
            requests.put(tensor)
            assert is_all(replies.get(timeout=PATIENCE), 2)
        requests.put(None)
    assert [int(tensor[0]) for tensor in sent] == [1, 2, 2]
    assert is_all(argument, 2) and argument.data_ptr() == address
    assert is_all(replies.get_nowait(), 5)


def test_multiprocessings_own_pipes_leave_a_tensor_in_its_arena():
    (ours, theirs), shared = FORK.Pipe(), rp.shm.empty(4).zero_()
    address = shared.data_ptr()
    with running(lambda: [tensor.add_(1) for tensor in theirs.recv()]):
        ours.send([shared, ordinary := torch.zeros(4)])
    assert is_all(shared, 1) and shared.data_ptr() == address
    assert is_all(ordinary, 1) and ordinary.is_shared()


def add_one(tensors):
    torch._foreach_add_(tensors, 1)


def test_thousands_of_tensors_travel_on_a_few_descriptors():
    def send():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        queue, (ours, theirs) = rp.shm.Queue(), FORK.Pipe()
        with running(lambda: [add_one(theirs.recv()) for _ in range(2)]):
            tensors = [make(4).zero_() for make in [rp.shm.empty, queue.empty_tensor] * 1000]
            ours.send(tensors)
            ours.send(tensors)
        finish(start(add_one, tensors, method="spawn"))
        assert is_all(torch.cat(tensors), 3)

    in_child(as_a_main_process, send)


def test_many_producers_and_consumers_lose_and_repeat_nothing():
    queue, results = rp.shm.Queue(4, capacity="64KiB"), rp.shm.Queue()

    def produce(name):
        for number in range(300):
            queue.put(torch.tensor([name, number]).repeat(500))

    def consume():
        results.put([tuple(item[-2:].tolist()) for item in iter(queue.get, None)])

    consumers = [start(consume) for _ in range(3)]
    for producer in [start(produce, name) for name in range(3)]:
        finish(producer)
    for _ in consumers:
        queue.put(None)
    seen = [results.get(timeout=PATIENCE) for _ in consumers]
    list(map(finish, consumers))
    assert sorted(itertools.chain(*seen)) == list(itertools.product(range(3), range(300)))
    assert all(sorted(each, key=lambda item: item[0]) == sorted(each) for each in seen)


@pytest.mark.parametrize("exitcode", [0, -signal.SIGKILL])
def test_an_item_outlives_its_producer(exitcode):
    queue = rp.shm.Queue(capacity="4MiB")

    def produce():
        made = [queue.empty_tensor(MiB, torch.uint8), rp.shm.empty(MiB, torch.uint8)]
        queue.put([filled(MiB, 7), *(tensor.fill_(7) for tensor in made)])
        if exitcode:
            os.kill(os.getpid(), -exitcode)

    finish(start(produce), exitcode)
    # Looking for room clears up after the dead, and overwriting shows what that has freed.
    with pytest.raises(Full, match="2 MiB is in 1 queued item"):
        queue.empty_tensor(3 * MiB, torch.uint8, timeout=0)
    queue.empty_tensor(2 * MiB, torch.uint8).zero_()
    rp.shm.empty(MiB, torch.uint8).zero_()
    assert [is_all(tensor, 7) for tensor in queue.get_nowait()] == [True] * 3


def test_a_waiting_producer_gets_the_blocks_of_a_killed_holder():
    queue, told = rp.shm.Queue(capacity="1MiB"), FORK.Event()
    queue.put(filled(MiB, 1))
    holder = start(lambda: (queue.get(), told.set(), signal.pause()))
    assert told.wait(PATIENCE)
    with running(queue.put, filled(MiB, 2)) as producer:
        eventually(lambda: is_asleep(producer.pid))
        kill(holder)
    assert is_all(queue.get_nowait(), 2)


class Storm:
    """Producers and consumers that note what they have done, in memory that outlives them."""

    CAPACITY = 2 * MiB
    ITEMS = 1 << 17

    def __init__(self, lives):
        self.queue = rp.shm.Queue(16, capacity=self.CAPACITY)
        notes = np.frombuffer(mmap.mmap(-1, 2 * lives * self.ITEMS), np.uint8)
        self.sent, self.received = notes.reshape(2, -1)
        self.latest = FORK.RawValue("q", -1)

    def produce(self, life):
        makers = [torch.empty] * 4 + [self.queue.empty_tensor] * 4 + [rp.shm.empty]
        choose = random.Random(life)
        for number in range(life * self.ITEMS, (life + 1) * self.ITEMS):
            sizes = [choose.randint(1, 300) for _ in range(choose.choice([1, 3, 40]))]
            parts = [choose.choice(makers)(size, dtype=torch.int32) for size in sizes]
            self.queue.put((number, sizes, [part.fill_(number) for part in parts]))
            self.sent[number] = 1

    def consume(self, life=None, timeout=None):
        kept = collections.deque(maxlen=3)
        while True:
            kept.append(self.queue.get(timeout=timeout))
            self.received[kept[-1][0]] += 1
            self.latest.value = kept[-1][0]
            # The oldest would show a block that was reused while we held it.
            for number, sizes, parts in [kept[-1], kept[0]]:
                assert list(map(len, parts)) == sizes and is_all(torch.cat(parts), number)

    def wait_for_progress(self):
        before = self.latest.value
        eventually(lambda: self.latest.value != before)


def weather(seed, kills):
    storm, choose = Storm(kills + 4), random.Random(seed)
    roles = [storm.produce, storm.consume] * 2
    processes, consumers_killed = [start(role, life) for life, role in enumerate(roles)], 2
    try:
        for life in range(4, kills + 4):
            storm.wait_for_progress()
            time.sleep(choose.uniform(0, 0.01))
            victim = choose.randrange(4)
            # The lock is held so briefly that chance alone would seldom find it.
            if life % 2:
                stop_with_the_lock(storm.queue, processes[victim])
            processes[victim].kill()
            finish(processes[victim], -signal.SIGKILL)
            processes[victim] = start(roles[victim], life)
            consumers_killed += victim % 2
    finally:
        list(map(kill, processes))
    assert {process.exitcode for process in processes} == {-signal.SIGKILL}
    with contextlib.suppress(Empty):
        storm.consume(timeout=0)
    assert storm.received.max() == 1
    # A consumer may die with one item in its hands. Nothing else is lost.
    assert np.count_nonzero(storm.sent > storm.received) <= consumers_killed
    storm.queue.empty_tensor(storm.CAPACITY, torch.uint8, timeout=0)


@pytest.mark.parametrize("seed", range(2))
def test_random_kills_tear_nothing_and_leak_nothing(seed):
    weather(seed, 16)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(100, 110))
def test_a_thousand_random_kills(seed):
    weather(seed, 100)


def test_a_stopped_holder_of_the_lock_is_named_and_its_death_frees_it():
    queue = rp.shm.Queue(capacity="1MiB")

    with running(put_and_get_forever, queue, 1000, exitcode=-signal.SIGKILL) as process:
        stop_with_the_lock(queue, process)
        with pytest.raises(Empty, match=f"process {process.pid} is keeping the arena locked"):
            queue.get(timeout=0)
        process.kill()
    with contextlib.suppress(Empty):
        assert len(queue.get_nowait()) == 1000
    queue.empty_tensor(MiB, torch.uint8, timeout=0)


@pytest.mark.parametrize("call", ["get", "put", "empty_tensor", "accept", "recv", "send"])
def test_a_blocked_call_frees_the_gil_uses_no_cpu_and_answers_ctrl_c(call, tmp_path):
    def block():
        empty, full = rp.shm.Queue(), rp.shm.Queue(capacity="1MiB")
        listener = rp.shm.listen(tmp_path / "socket")
        client = rp.shm.connect(tmp_path / "socket", capacity="1MiB")
        _server, tensor = listener.accept(), filled(MiB, 0)
        full.put(tensor)
        client.send(tensor)
        blocked = {
            "get": empty.get,
            "put": lambda: full.put(tensor),
            "empty_tensor": lambda: full.empty_tensor(MiB, torch.uint8),
            "accept": listener.accept,
            "recv": client.recv,
            "send": lambda: client.send(tensor),
        }[call]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # The timer can run only if the GIL is free. Its signal does not reach the sleeping thread.
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        before = time.thread_time()
        with pytest.raises(KeyboardInterrupt):
            blocked()
        assert time.thread_time() - before < 0.03

    in_child(block)


def test_forking_among_busy_threads_jams_nothing():
    def fork_repeatedly():
        queue, done = rp.shm.Queue(capacity="4MiB"), threading.Event()

        def churn():
            while not done.is_set():
                queue.put([filled(300_000, 1), rp.shm.empty(1)])
                assert is_all(queue.get()[0], 1)

        thread = threading.Thread(target=churn)
        thread.start()
        for _ in range(15):
            if (child := os.fork()) == 0:
                queue.empty_tensor(1000).zero_()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        assert thread.is_alive()
        done.set()
        thread.join()
        queue.empty_tensor(4 * MiB, torch.uint8, timeout=PATIENCE)

    in_child(fork_repeatedly)


def test_exit_is_clean_with_blocked_threads_and_live_tensors():
    done = run_python("""
        import threading, torch, rtorchptr as rp
        idle, busy = rp.shm.Queue(), rp.shm.Queue()
        kept = [busy.empty_tensor(1 << 22), rp.shm.empty(3)]
        batches = iter(rp.shm.DataLoader(range(100), num_workers=1))
        kept.append(next(batches))
        threading.Thread(target=idle.get, daemon=True).start()
        class Slow:
            def __del__(self, sleep=__import__("time").sleep):
                sleep(0.3)
        outlasts_a_tick = Slow()
    """)
    assert done.stderr == ""
