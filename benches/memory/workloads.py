"""Runs one workload: python workloads.py WORKLOAD stock|installed|tracked|memray|profiler

After each step it prints a line of JSON and stops itself, so that processes can take turns.
"""

import contextlib
import hashlib
import itertools
import json
import os
import random
import re
import resource
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rtorchptr as rp
import torch


def resnet():
    from transformers import ResNetConfig, ResNetModel

    # The default configuration is ResNet-50. Its weights do not change what it allocates.
    model, images = ResNetModel(ResNetConfig()).eval(), torch.randn(16, 3, 224, 224)
    return torch.inference_mode()(lambda: model(images).pooler_output)


def normalise():
    images = torch.randint(256, (64, 3, 512, 512), dtype=torch.uint8)
    mean, deviation = torch.rand(2, 3, 1, 1) + 0.1
    return lambda: (images.float() / 255 - mean) / deviation


def minilm():
    from transformers import AutoModel

    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    lengths = itertools.chain([256], map(random.Random(0).randrange, itertools.repeat(256)))

    @torch.inference_mode()
    def step():
        batches = [torch.randint(1000, 20000, (8, 8 + next(lengths))) for _ in range(2)]
        return torch.cat([model(ids).pooler_output for ids in batches])

    return step


def small():
    a, b = torch.rand(2, 256)

    def step():
        for _ in range(2000):
            c = (a + b) * b
        return c

    return step


def small_on_two_threads():
    steps, pool = [small(), small()], ThreadPoolExecutor(2)
    return lambda: sum(pool.map(lambda step: step(), steps))


def train():
    layers = [torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters())
    inputs, labels = torch.randn(32, 64), torch.randint(10, (32,))

    def step():
        for _ in range(20):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
        return loss.detach()

    return step


def generate():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=1000, n_embd=128, n_layer=4, n_head=4, bos_token_id=0, eos_token_id=0
    )
    model, prompt = GPT2LMHeadModel(config).eval(), torch.randint(1, 1000, (1, 8))
    return lambda: model.generate(prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=0)


WORKLOADS = {
    work.__name__: work
    for work in (resnet, normalise, minilm, small, small_on_two_threads, train, generate)
}


def peak_resident():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def watcher(mode):
    if mode == "memray":
        import memray

        return memray.Tracker(
            destination=memray.FileDestination(os.devnull, overwrite=True, compress_on_exit=False)
        )
    if mode == "profiler":
        return torch.profiler.profile(profile_memory=True, with_stack=True)
    return rp.memory.track() if mode == "tracked" else contextlib.nullcontext()


def main(workload, mode):
    torch.manual_seed(0)
    if mode == "installed":
        rp.memory.install()
    step = WORKLOADS[workload]()
    with watcher(mode):
        while True:
            faults_before, start = faults(), time.perf_counter()
            result = step()
            figures = {"seconds": time.perf_counter() - start, "faults": faults() - faults_before}
            figures |= {
                "peak": peak_resident(),
                "digest": hashlib.sha256(result.numpy()).hexdigest(),
            }
            del result
            print(json.dumps(figures), flush=True)
            signal.raise_signal(signal.SIGSTOP)


if __name__ == "__main__":
    main(*sys.argv[1:])
