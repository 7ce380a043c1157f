"""A service that generates text with a language model, while a trainer goes on publishing it.

    python examples/live_weights.py
    gunicorn --chdir examples -w 2 -k uvicorn_worker.UvicornWorker live_weights:app
    curl '127.0.0.1:8000/generate?prompt=A+tensor+is'

The variable MODEL is a folder or a name at Hugging Face, and WEIGHTS the path of the socket. It
needs transformers, fastapi, gunicorn and uvicorn-worker.
"""

import itertools
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio.to_thread
import rtorchptr as rp
import torch
from fastapi import FastAPI
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

MODEL = os.environ.get("MODEL", "distilbert/distilgpt2")
WEIGHTS = os.environ.get("WEIGHTS", "/tmp/live-weights.sock")
LESSON = "A tensor is freed exactly once."

tokenizer = AutoTokenizer.from_pretrained(MODEL)


def build() -> Any:
    """A worker never reads the checkpoint, and has no memory of its own for the weights."""
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MODEL)).eval()  # type: ignore[no-untyped-call]


@torch.inference_mode()
def complete(model: Any, prompt: str) -> dict[str, object]:
    """The text, and how likely the model finds it."""
    tokens = tokenizer(prompt, return_tensors="pt")
    result = model.generate(
        **tokens,
        max_new_tokens=8,
        pad_token_id=tokenizer.eos_token_id,
        output_logits=True,
        return_dict_in_generate=True,
    )
    score = sum(float(logits.log_softmax(-1).max()) for logits in result.logits)
    return {"text": tokenizer.decode(result.sequences[0]), "score": score}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    torch.set_num_threads(1)
    anyio.to_thread.current_default_thread_limiter().total_tokens = 4
    with rp.shm.Subscriber(WEIGHTS).follow(build) as app.state.models:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/generate")
def generate(prompt: str) -> dict[str, object]:
    with app.state.models.use() as (model, version):
        return {"version": version, **complete(model, prompt)}


def train() -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    tokens = tokenizer(LESSON, return_tensors="pt").input_ids
    with rp.shm.Publisher(WEIGHTS) as publisher:
        for step in itertools.count():
            publisher.publish(model, number=step)
            optimizer.zero_grad()
            (loss := model(tokens, labels=tokens).loss).backward()
            optimizer.step()
            print(f"published version {step}, whose loss is {loss:.3f}", flush=True)
            time.sleep(1)


if __name__ == "__main__":
    train()
