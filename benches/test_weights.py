"""A published model: MiniLM, and one of ten times its size."""

import os
import re
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel
from turns import TURNS, race, timed

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# BERT-large's width, with 16 of its layers.
LARGER = {
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "num_hidden_layers": 16,
}
FORK = torch.multiprocessing.get_context("fork")
TOKENS = torch.arange(1000, 1032)[None]
PEER = "load_state_dict, assigning"
# The seconds between two requests of one thread.
PERIOD = 0.06

pytestmark = pytest.mark.usefixtures("one_thread")


class Served:
    def __init__(self, folder, larger):
        self.config = AutoConfig.from_pretrained(MINILM, **(LARGER if larger else {}))
        self.model = (
            AutoModel.from_config(self.config) if larger else AutoModel.from_pretrained(MINILM)
        )
        self.nbytes = sum(tensor.nbytes for tensor in self.model.state_dict().values())
        self.name = f"{'Ten times ' * larger}MiniLM, {self.nbytes >> 20} MiB"
        self.path, self.file = f"{folder}/socket", f"{folder}/model.safetensors"
        self.publisher = rp.shm.Publisher(self.path)
        self.publisher.publish(self.model)

    def build(self):
        with torch.device("meta"):
            return AutoModel.from_config(self.config).eval()

    def worker(self):
        model, weights = self.build(), rp.shm.Subscriber(self.path)
        weights.update(model)
        return weights, model


@pytest.fixture(params=[False, True], ids=["MiniLM", "larger"])
def served(request):
    with tempfile.TemporaryDirectory() as folder:
        yield Served(folder, request.param)


def until_quiet():
    """An old version is being freed on the other core."""
    time.sleep(0.5)


def test_publishing(served, note):
    def ours():
        until_quiet()
        return timed(lambda: served.publisher.publish(served.model))()

    def bare():
        until_quiet()
        arrays = [tensor.numpy() for tensor in served.model.state_dict().values()]
        with open(os.memfd_create("bare"), "wb", buffering=0) as file:
            return timed(lambda: [file.write(array) for array in arrays])()

    contenders = {"publish": ours, "a write to a memfd": bare}
    note(race(served.name, contenders, repeats=1, warm_ups=0, peer="a write to a memfd"))


def test_switching(served, note):
    weights, model = served.worker()
    usual, later = AutoModel.from_config(served.config), []
    save_file(served.model.state_dict(), served.file)

    @timed
    @torch.inference_mode()
    def request():
        model(TOKENS)

    def switch():
        served.publisher.publish(served.model)
        weights.wait()
        request()
        pause, first = timed(lambda: weights.update(model))(), request()
        until_quiet()
        request()
        later.append(first / statistics.median(request() for _ in range(3)))
        return pause

    contenders = {
        "update": switch,
        "update, with nothing new": lambda: (
            timed(lambda: [weights.update(model) for _ in range(1000)])() / 1000
        ),
        PEER: timed(lambda: usual.load_state_dict(load_file(served.file), assign=True)),
    }
    note(race(served.name, contenders, repeats=1, peer=PEER))
    note(
        f"  the first request after a switch / a later one: {statistics.median(later[-TURNS:]):.2f}"
    )


def proportional(pid):
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    return sum(map(int, re.findall(r"rtorchptr-weights.*?\nPss: +(\d+)", smaps, re.DOTALL))) << 10


def test_memory(served, note):
    def work():
        weights, model = served.worker()
        for step in [lambda: None, weights.wait, lambda: weights.update(model)]:
            step()
            model(TOKENS)
            until_quiet()
            turn.wait()
            turn.wait()

    turn, copies = FORK.Barrier(5), []
    workers = [FORK.Process(target=work) for _ in range(4)]
    for worker in workers:
        worker.start()
    for step in range(3):
        turn.wait()
        copies.append(sum(proportional(worker.pid) for worker in workers) / served.nbytes)
        if step == 0:
            served.publisher.publish(served.model)
        turn.wait()
    for worker in workers:
        worker.join()
    note(
        "{}: four workers have {:.3f} copies, {:.3f} during a switch, then {:.3f}".format(
            served.name, *copies
        )
    )


def test_use(served, note):
    def block(manager):
        def run():
            for _ in range(20_000):
                with manager():
                    pass

        return lambda: timed(run)() / 20_000

    def switching():
        served.publisher.publish(served.model)
        return block(models.use)()

    lock = threading.Lock()
    with rp.shm.Subscriber(served.path).follow(served.build) as models:
        contenders = {"use()": block(models.use), "use(), during a switch": switching}
        note(race(served.name, contenders | {"a lock": block(lambda: lock)}, 1, peer="a lock"))


def test_the_slowest_requests(note):
    """Four threads, each at a steady rate, while a version arrives every quarter of a second."""

    def slowest(request, switch):
        def client(offset):
            times, due = [], time.perf_counter() + offset * PERIOD / 4
            while not stop.wait(max(due - time.perf_counter(), 0)):
                with torch.inference_mode():
                    request()
                times.append(time.perf_counter() - due)
                due += PERIOD
            return times

        stop = threading.Event()
        with ThreadPoolExecutor(4) as pool:
            clients = [pool.submit(client, it) for it in range(4)]
            for _ in range(16):
                time.sleep(0.25)
                switch()
            stop.set()
            return statistics.quantiles([it for each in clients for it in each.result()], n=100)[-1]

    def ours():
        with models.use() as (model, _):
            model(TOKENS)

    def theirs():
        with lock:
            usual(TOKENS)

    def load():
        with lock:
            usual.load_state_dict(load_file(served.file), assign=True)

    def publish():
        steps.put(True)

    def trainer():
        with rp.shm.Publisher(f"{folder}/other") as publisher:
            while publisher.publish(served.model) and steps.get():
                pass

    with tempfile.TemporaryDirectory() as folder:
        served, lock, steps = Served(folder, False), threading.Lock(), FORK.SimpleQueue()
        usual = AutoModel.from_config(served.config).eval()
        save_file(served.model.state_dict(), served.file)
        (process := FORK.Process(target=trainer)).start()
        with rp.shm.Subscriber(f"{folder}/other").follow(served.build) as models:
            # The peer's trainer would be writing a file, so ours runs beside both.
            contenders = {
                "follow": lambda: slowest(ours, publish),
                PEER: lambda: slowest(theirs, lambda: (publish(), load())),
            }
            ours()
            note(race("The slowest 1% of requests to MiniLM", contenders, 1, 0, peer=PEER))
        steps.put(False)
        process.join()


def test_many_small_tensors(note):
    def build():
        return torch.nn.ParameterList(torch.ones(16) for _ in range(10_000))

    def update():
        publisher.publish(source)
        weights.wait()
        return timed(lambda: weights.update(model))()

    @timed
    @torch.no_grad()
    def copy():
        for ours, theirs in zip(other.parameters(), state.values(), strict=True):
            ours.copy_(theirs)

    source, model, other = build(), build(), build()
    state = source.state_dict()
    with tempfile.TemporaryDirectory() as folder, rp.shm.Publisher(f"{folder}/w") as publisher:
        weights = rp.shm.Subscriber(f"{folder}/w")
        note(race("10,000 small tensors", {"update": update, "copy_": copy}, 3, peer="copy_"))
