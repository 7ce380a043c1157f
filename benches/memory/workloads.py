"""Runs one workload in this process, and prints what it measured as JSON.

python workloads.py WORKLOAD stock|installed|tracked ITERATIONS
"""

import contextlib
import hashlib
import json
import random
import re
import resource
import statistics
import sys
import time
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
    lengths = random.Random(0).sample(range(8, 257), 8)
    batches = [torch.randint(1000, 20000, (16, length)) for length in lengths]
    return torch.inference_mode()(lambda: torch.cat([model(ids).pooler_output for ids in batches]))


def small():
    a, b = torch.rand(2, 256)

    def step():
        for _ in range(2000):
            c = (a + b) * b
        return c

    return step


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


WORKLOADS = {work.__name__: work for work in (resnet, normalise, minilm, small, train)}


def peak_resident():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def faults():
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def measure(workload, mode, iterations):
    torch.manual_seed(0)
    if mode == "installed":
        rp.memory.install()
    step = WORKLOADS[workload]()
    with rp.memory.track() if mode == "tracked" else contextlib.nullcontext():
        digest = hashlib.sha256(step().numpy()).hexdigest()
        step()
        times, faults_before = [], faults()
        for _ in range(iterations):
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
    return {
        "seconds": statistics.median(times),
        "faults": (faults() - faults_before) / iterations,
        "peak": peak_resident(),
        "digest": digest,
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
