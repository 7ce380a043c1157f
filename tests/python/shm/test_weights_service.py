"""The example's service, under gunicorn. Every answer is checked against its version."""

import http.client
import itertools
import json
import os
import random
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from support import isolated

EXAMPLES = Path(__file__).parents[3] / "examples"
for needed in "transformers", "uvicorn_worker":
    if not find_spec(needed):
        pytest.skip(f"needs {needed}", allow_module_level=True)


def serve_through_kills(name, folder, versions_between_kills):
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    os.environ |= {"MODEL": name, "WEIGHTS": f"{folder}/weights"}
    complete = runpy.run_path(str(EXAMPLES / "live_weights.py"))["complete"]
    model, choose = AutoModelForCausalLM.from_pretrained(name).eval(), random.Random(0)
    listener, stop = socket.create_server(("127.0.0.1", 0)), threading.Event()
    options = ["-w2", "-k", "uvicorn_worker.UvicornWorker", "-b", f"fd://{listener.fileno()}"]
    command = [sys.executable, "-m", "gunicorn", "--preload", *options, "live_weights:app"]
    server = subprocess.Popen(
        command,
        cwd=EXAMPLES,
        pass_fds=[listener.fileno()],
        env=os.environ | {"XDG_RUNTIME_DIR": folder},
    )
    expected, answers, cut_off, kills = {}, [], [], 0

    def ask():
        while not stop.is_set():
            client = http.client.HTTPConnection(*listener.getsockname(), timeout=120)
            try:
                client.request("GET", "/generate?prompt=a+tensor")
                answers.append(json.load(client.getresponse()))
            except (ConnectionError, http.client.IncompleteRead) as error:
                cut_off.append(error)
            client.close()

    clients = [threading.Thread(target=ask) for _ in range(8)]
    publisher = rp.shm.Publisher(os.environ["WEIGHTS"])
    try:
        [it.start() for it in clients]
        for number in range(100):
            with torch.no_grad():
                for parameter in itertools.islice(model.parameters(), 1, None, 3):
                    parameter.add_(torch.randn_like(parameter), alpha=0.003)
            expected[number] = complete(model, "a tensor")
            publisher.publish(model, number=number)
            while not any(it["version"] == number for it in answers[-16:]):
                assert all(it.is_alive() for it in clients) and server.poll() is None
                time.sleep(0.005)
            if number % versions_between_kills == versions_between_kills - 1:
                workers = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
                os.kill(int(choose.choice(workers)), signal.SIGKILL)
                publisher.close()
                publisher, kills = rp.shm.Publisher(os.environ["WEIGHTS"]), kills + 1
    finally:
        stop.set()
        [it.join() for it in clients]
        server.terminate()
        server.wait()
    assert len({it["score"] for it in expected.values()}) == 100 and len(cut_off) <= 8 * kills
    for answer in answers:
        assert answer == {"version": answer["version"], **expected[answer["version"]]}


@isolated
def test_a_small_model_serves_a_hundred_versions_through_kills():
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel(
        {it: at for at, it in enumerate(["end", "a", "tensor", "is"])}, "end"
    )
    (
        tokenizer := tokenizers.Tokenizer(words)
    ).pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    config = transformers.GPT2Config(
        vocab_size=64, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        transformers.GPT2LMHeadModel(config).save_pretrained(folder)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, eos_token="end"
        ).save_pretrained(folder)
        serve_through_kills(folder, folder, 15)


@pytest.mark.soak
@pytest.mark.timeout(1800)
def test_distilgpt2_serves_a_hundred_versions_through_kills(tmp_path, monkeypatch):
    for name in "MODEL", "WEIGHTS":
        monkeypatch.setenv(name, "")
    serve_through_kills("distilbert/distilgpt2", str(tmp_path), 15)
