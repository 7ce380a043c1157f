"""Wraps, views, records, copies, captures and drops at random, over threads, streams and devices.

Each owner's bytes have a value of their own, and are overwritten when it goes. So a copy that comes
too late reads another. The seeds fix each thread's choices, though not how the threads interleave.
"""

import collections
import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import rtorchptr as rp
import torch
from driver import PER_THREAD, RELAXED, Gate, set_capture_mode
from foreign import REUSED, Dlpack, Memory, cuda_array, over
from gpu import on_two_gpus, use

THREADS, DEVICES, LIVE, SLOTS, WIDTH = 3, (0, 1), 24, 64, 8


class Item(NamedTuple):
    tensor: torch.Tensor
    value: int
    device: int
    # Where it was wrapped, if another thread could name that too.
    stream: torch.cuda.Stream | None


class World:
    """What the threads share."""

    def __init__(self, stock):
        self.stock, self.capturing, self.done = stock, threading.Lock(), threading.Event()
        self.items, self.gates = [None] * LIVE, collections.deque()
        self.idle = collections.defaultdict(collections.deque)
        self.memories, self.made = [], collections.Counter()
        self.sides = [[torch.cuda.Stream(device) for _ in range(3)] for device in DEVICES]
        self.for_captures = [torch.cuda.Stream(device) for device in DEVICES]

    def take(self, device, pinned, value):
        idle = self.idle[device, pinned]
        try:
            memory = idle.popleft()
        except IndexError:
            memory = Memory(device, pinned=pinned)
            memory.on_free = lambda: (memory.fill(REUSED), idle.append(memory))
            self.memories.append(memory)
        self.made[memory] += 1
        memory.fill(value)
        return memory

    def open_gates(self):
        while not self.done.wait(0.002) or self.gates:
            for _ in range(len(self.gates)):
                self.gates.popleft().open()


class Worker:
    def __init__(self, world, seed):
        self.world, self.rng, self.expected, self.wrong = world, random.Random(seed), [], 0
        self.results = torch.empty(SLOTS, WIDTH, dtype=torch.uint8, pin_memory=True)
        self.staging = [torch.empty_like(self.results, device=device) for device in DEVICES]
        self.own = [torch.cuda.ExternalStream(PER_THREAD, device) for device in DEVICES]
        self.streams = [
            [*world.sides[device], torch.cuda.default_stream(device), self.own[device]]
            for device in DEVICES
        ]

    def run(self, steps):
        # As another library's threads must be, to go on during a capture.
        set_capture_mode(RELAXED)
        weights = {self.wrap: 50, self.view: 30, self.record: 10, self.copy: 60, self.drop: 40}
        weights |= {self.stall: 9, self.capture: 1}
        for step in self.rng.choices(list(weights), list(weights.values()), k=steps):
            step()
            if len(self.expected) == SLOTS:
                self.check()
        self.check()
        return self.wrong

    def check(self):
        for stream in self.streams[0] + self.streams[1]:
            stream.synchronize()
        found = self.results[: len(self.expected)].tolist()
        self.wrong += sum(row != [it] * WIDTH for row, it in zip(found, self.expected, strict=True))
        self.expected.clear()

    def pick(self):
        return self.world.items[self.rng.randrange(LIVE)]

    def put(self, item):
        self.world.items[self.rng.randrange(LIVE)] = item

    def stream_for(self, device):
        return self.rng.choice(self.streams[device])

    def wrap(self):
        device, value = self.rng.choice(DEVICES), self.rng.randrange(REUSED)
        memory = self.world.take(device, self.rng.random() < 0.3, value)
        ways = [memory.tensor, lambda: over(rp.DataPtr(memory.producer(), on_free=int))]
        if not memory.pinned:
            ways.append(lambda: rp.wrap(cuda_array(memory.array())))
        if not memory.pinned and torch.__version__ >= (2, 13):
            ways.append(lambda: rp.wrap(Dlpack(memory.array(read_only=True), device)))
        with torch.cuda.stream(stream := self.stream_for(device)):
            tensor = memory.stock_tensor() if self.world.stock else self.rng.choice(ways)()
        if stream is self.own[device]:
            self.copy(Item(tensor, value, device, stream), stream)
        self.put(Item(tensor, value, device, None if stream is self.own[device] else stream))

    def view(self):
        if (item := self.pick()) and item.tensor.numel() > 2 * WIDTH:
            ways = [lambda it: it[WIDTH:]]
            if not self.world.stock:
                ways += [lambda it: rp.wrap(it, offset=WIDTH), lambda it: over(rp.DataPtr(it))]
            self.put(item._replace(tensor=self.rng.choice(ways)(item.tensor)))

    def record(self):
        if (item := self.pick()) and not self.world.stock:
            rp.cuda.record_stream(item.tensor, self.stream_for(self.rng.choice(DEVICES)))

    def queue_a_copy(self, item):
        source, slot = item.tensor[-WIDTH:], len(self.expected)
        if not source.is_cuda:
            source = self.staging[item.device][slot].copy_(source, non_blocking=True)
        self.results[slot].copy_(source, non_blocking=True)
        self.expected.append(item.value)

    def copy(self, item=None, stream=None):
        if item := item or self.pick():
            with torch.cuda.stream(stream := stream or self.stream_for(item.device)):
                self.queue_a_copy(item)
            if item.tensor.is_cuda and stream is not item.stream:
                item.tensor.record_stream(stream)

    def drop(self):
        self.put(None)

    def stall(self):
        self.world.gates.append(Gate(self.stream_for(self.rng.choice(DEVICES))))

    def capture(self):
        item = self.pick()
        # Its first copy may be a write, which waits and so cannot be captured.
        if not item or rp.StoragePtr(item.tensor).data_ptr.read_only:
            return
        graph = torch.cuda.CUDAGraph()
        with self.world.capturing, torch.cuda.stream(self.world.for_captures[item.device]):
            graph.capture_begin()
            self.queue_a_copy(item)
            self.drop()
            graph.capture_end()
            with torch.cuda.stream(stream := self.stream_for(item.device)):
                graph.replay()
            del graph
        if not self.world.stock:
            rp.cuda.record_stream(item.tensor, stream)


def wrong_reads(steps, seed, stock=False):
    world = World(stock)
    workers = [Worker(world, seed * THREADS + number) for number in range(THREADS)]
    with ThreadPoolExecutor(THREADS + 1) as pool, contextlib.ExitStack() as afterwards:
        pool.submit(world.open_gates)
        afterwards.callback(world.done.set)
        runs = [pool.submit(worker.run, -(-steps // THREADS)) for worker in workers]
        wrong = sum(run.result() for run in runs)
    world.items.clear()
    rp.flush(timeout=60)
    assert {memory: memory.frees for memory in world.memories} == world.made
    assert rp.counters().owners_made == rp.counters().owners_released
    assert rp.cuda.pending_bytes() == 0
    return wrong


@on_two_gpus
@pytest.mark.parametrize("allocator", ["native", "cudaMallocAsync"])
def test_no_byte_is_used_after_its_owner_and_each_owner_goes_once(allocator):
    use(allocator)
    assert wrong_reads(6000, seed=1) == 0


@on_two_gpus
def test_with_stock_torch_some_are():
    assert any(wrong_reads(1500, seed, stock=True) for seed in range(10))


@on_two_gpus
@pytest.mark.soak
@pytest.mark.parametrize("seed", range(10))
def test_a_million_steps(seed):
    assert wrong_reads(100_000, seed) == 0
