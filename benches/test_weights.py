"""A published model: MiniLM, and one of ten times its size."""

import os
import re
import statistics
import tempfile
import time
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

    def worker(self):
        with torch.device("meta"):
            model = AutoModel.from_config(self.config).eval()
        weights = rp.shm.Subscriber(self.path)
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
        "load_state_dict": timed(lambda: usual.load_state_dict(load_file(served.file))),
    }
    note(race(served.name, contenders, repeats=1, peer="load_state_dict"))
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
