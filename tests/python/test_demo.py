"""The demo, on a tiny model with random weights."""

import http.client
import itertools
import json
import mmap
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
import transformers
from semantic_search.__main__ import main
from semantic_search._native import Index, Server
from semantic_search.model import Encoder, load_as_usual, load_mapped

pytestmark = pytest.mark.not_under_memcheck
WORDS = ["rust", "python", "tensor", "memory", "owner", "cat", "sat", "on", "the", "mat"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    (folder / "vocab.txt").write_text("\n".join(tokens))
    config = transformers.BertConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["demo", *map(str, arguments)])
        main()
        return capsys.readouterr().out

    return run


def test_the_mapped_model_embeds_as_the_usual_one_and_copies_nothing(model):
    texts, before = ["the cat sat", "rust owner memory tensor"], rp.counters().bytes_copied
    ours = Encoder(model, load_mapped(model)).embed(texts)
    torch.testing.assert_close(ours, Encoder(model, load_as_usual(model)).embed(texts))
    assert rp.counters().bytes_copied == before and not torch.allclose(*ours)


def test_a_file_with_a_header_of_odd_length_is_copied_into_line(model, run, tmp_path):
    odd = shutil.copytree(model, tmp_path / "odd")
    data = (odd / "model.safetensors").read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = (end - 7).to_bytes(8, "little") + data[8:end] + b" "
    (odd / "model.safetensors").write_bytes(header + data[end:])
    (tmp_path / "a.md").write_text("the cat sat")
    output = run("--folder", tmp_path, "--model", odd)
    assert re.search(rf"being misaligned +{len(data) - end:,} bytes", output)


def test_rust_ranks_as_torch_does():
    rows, query = torch.randn(70, 8), torch.randn(8)
    index = Index(8)
    for batch in rows.split(16):
        index.add(batch)
    found, scores = zip(*index.search(query, 5), strict=True)
    expected = (rows @ query).topk(5)
    assert list(found) == expected.indices.tolist()
    torch.testing.assert_close(torch.tensor(scores), expected.values)


def test_it_finds_the_passage_and_releases_every_owner(model, run, tmp_path):
    (tmp_path / "a.md").write_text(
        "# Title\n\nrust tensor\n\nthe cat sat\non the mat\n\n\x1b[2J owner"
    )
    output = run("--folder", tmp_path, "--model", model, "--query", "the cat sat on the mat")
    assert (
        re.search(r"1\.000  \S*a\.md:5\n +the cat sat on the mat", output) and "\x1b" not in output
    )
    made, released = re.findall(r"Owners \w+ +(\d+)", output)
    assert made == released != "0"


def test_bad_input_is_one_line(model, run, tmp_path):
    with pytest.raises(SystemExit, match="has no text"):
        run("--folder", tmp_path, "--model", model)
    with pytest.raises(SystemExit, match="is not a folder"):
        run("--folder", tmp_path / "missing", "--model", model)
    (tmp_path / "a.txt").write_text("cat")
    with pytest.raises(SystemExit, match="has no model.safetensors"):
        run("--folder", tmp_path, "--model", tmp_path)


def connect(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60))


def post(connection, body, kind="application/json", path="/embed"):
    body = body if isinstance(body, bytes) else json.dumps({"texts": body}).encode()
    connection.request("POST", path, body, {"content-type": kind})
    response = connection.getresponse()
    return response.status, response.read()


def ask(port, *arguments):
    with connect(port) as connection:
        return post(connection, *arguments)


def sentence(number):
    return " ".join(WORDS[int(digit)] for digit in str(number))


@pytest.fixture
def service(model):
    """The demo's own process, and its port."""
    command = sys.executable, "-m", "semantic_search", "--serve", "--port=0", f"--model={model}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process, int(re.search(r"127.0.0.1:(\d+)", process.stdout.readline())[1])
        finally:
            process.kill()


def test_the_service_answers_as_the_model_does_in_flat_memory_and_stops_cleanly(model, service):
    process, port = service
    expected = Encoder(model, load_as_usual(model)).embed([sentence(n) for n in range(1002)])

    def client(first, count):
        with connect(port) as connection:
            for number in (n % 1000 for n in range(first, first + count)):
                texts = [sentence(number + n) for n in range(1 + number % 3)]
                status, body = post(connection, texts)
                rows = torch.frombuffer(bytearray(body), dtype=torch.float32).view(-1, 32)
                assert status == 200 and len(rows) == len(texts)
                assert torch.allclose(rows, expected[number : number + len(rows)], atol=1e-5)

    def resident_after(count):
        with ThreadPoolExecutor(20) as clients:
            list(clients.map(client, range(0, 1000, 50), [count // 20] * 20))
        return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * mmap.PAGESIZE

    warm = resident_after(2000)
    # A leak of the outputs alone would come to 2.5 MiB, before their tensors and Python objects.
    assert resident_after(10_000) - warm < 2 << 20

    def until_refused(busy):
        with suppress(OSError, http.client.HTTPException), connect(port) as connection:
            while (status := post(connection, ["the cat"] * 32)[0]) == 200:
                busy.release()
            return status

    with ThreadPoolExecutor(8) as clients:
        busy = threading.Semaphore(0)
        statuses = [clients.submit(until_refused, busy) for _ in range(8)]
        assert all(busy.acquire(timeout=60) for _ in range(20))
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")
    assert [status.result() for status in statuses] == [None] * 8
    requests, batches, copied = map(int, re.findall(r"\d+", output))
    assert requests > 12_000 > 2 * batches and copied == 0


def test_a_bad_request_gets_a_4xx_and_a_failing_model_a_500():
    server = Server(lambda texts: torch.ones(int(texts[0]), 2), 0)
    for arguments, status in [
        ((b"{",), 400),
        ((b'{"texts": ["\xff"]}',), 400),
        ((b'{"text": "a"}',), 422),
        (([1],), 422),
        (([],), 422),
        ((["1"] * 33,), 422),
        ((["1" * 270_000],), 413),
        ((["1"], "text/plain"), 415),
        ((["1"], "application/json", "/"), 404),
        ((["many"],), 500),
        ((["2"],), 500),
        ((["1"],), 200),
    ]:
        assert ask(server.port, *arguments)[0] == status, arguments
    with pytest.raises(OSError, match="in use"):
        Server(int, server.port)
    with socket.socket() as other:
        # It could not if the server listened on every address.
        other.bind(("127.0.0.2", server.port))
    assert server.stop().requests == 3


def test_a_full_queue_refuses_and_a_stop_answers_what_is_waiting():
    inside, proceed = threading.Event(), threading.Event()

    def embed(texts):
        inside.set(), proceed.wait()
        return torch.ones(len(texts), 1)

    server = Server(embed, 0, queue=2)
    with ThreadPoolExecutor(7) as clients:
        answers = [clients.submit(ask, server.port, ["a"])]
        inside.wait()
        answers += [clients.submit(ask, server.port, ["a"]) for _ in range(5)]
        refused = itertools.islice(as_completed(answers), 3)
        assert [answer.result()[0] for answer in refused] == [503] * 3
        stopped = clients.submit(server.stop)
        proceed.set()
    assert sorted(answer.result()[0] for answer in answers) == [200] * 3 + [503] * 3
    assert (stopped.result().requests, stopped.result().batches) == (3, 2)
