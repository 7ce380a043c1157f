"""A trainer publishes a sentence encoder as it learns, and three workers serve each new version.

    python examples/live_weights.py [MODEL]

MODEL is a folder or a name at Hugging Face, and MiniLM by default. It needs transformers.
"""

import itertools
import multiprocessing
import sys
import tempfile
from pathlib import Path

import rtorchptr as rp
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# The trainer draws these two together.
TEXTS = ["a tensor that outlives its owner", "a dangling pointer"]

# The number of a version, and what it makes of some texts.
Answers = rp.shm.Queue[tuple[int | None, torch.Tensor]]


def embed(model: torch.nn.Module, tokens: dict[str, torch.Tensor]) -> torch.Tensor:
    states = model(**tokens).last_hidden_state
    return torch.nn.functional.normalize((states * tokens["attention_mask"][..., None]).sum(1))


def train(name: str, path: Path, first: int, steps: rp.shm.Queue[bool], log: Answers) -> None:
    """Takes a step whenever it is told to. It numbers its versions from `first`."""
    torch.set_num_threads(1)
    model = AutoModel.from_pretrained(name).eval()
    tokens = AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    with rp.shm.Publisher(path) as publisher:
        for number in itertools.count(first):
            rows = embed(model, tokens)
            log.put((number, rows.detach()))
            publisher.publish(model, number=number)
            if not steps.get():
                return
            optimizer.zero_grad()
            (-rows[0] @ rows[1]).backward()
            optimizer.step()


def serve(name: str, path: Path, requests: rp.shm.Queue[list[str]], answers: Answers) -> None:
    """It never reads the checkpoint, and has no memory of its own for the weights."""
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(name)
    with torch.device("meta"):
        model = AutoModel.from_config(AutoConfig.from_pretrained(name)).eval()  # type: ignore[no-untyped-call]
    weights = rp.shm.Subscriber(path)
    weights.wait()
    while texts := requests.get():
        weights.update(model)
        with torch.inference_mode():
            rows = embed(model, tokenizer(texts, padding=True, return_tensors="pt"))
        answers.put((weights.version, rows))


def main(name: str = MINILM) -> None:
    steps, requests = rp.shm.Queue[bool](), rp.shm.Queue[list[str]]()
    log, answers = Answers(), Answers()
    with tempfile.TemporaryDirectory() as folder:
        path, context = Path(folder, "weights"), multiprocessing.get_context("fork")
        roles = [(train, (1, steps, log))] + [(serve, (requests, answers))] * 3
        processes = [
            context.Process(target=it, args=(name, path, *rest), daemon=True) for it, rest in roles
        ]
        for process in processes:
            process.start()
        expected: dict[int | None, torch.Tensor] = {}
        for step in range(10):
            expected.update([log.get(timeout=300)])
            requests.put(TEXTS)
            version, rows = answers.get(timeout=300)
            error = (rows - expected[version]).abs().max()
            print(f"version {version}: similarity {rows[0] @ rows[1]:.3f}, off by {error:g}")
            steps.put(step < 9)
        for _ in range(3):
            requests.put([])
        for process in processes:
            process.join()


if __name__ == "__main__":
    main(*sys.argv[1:2])
