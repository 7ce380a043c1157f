"""What it costs torch's operators to obey guards. The kernels stay for good, so each contender has
a process of its own."""

import statistics
import subprocess
import sys

import pytest

TURNS = 61
SETUPS = {
    "stock": "",
    "imported": "import rtorchptr, probe",
    "a guard alive": "import probe; held = probe.hold([torch.ones(1), torch.ones(1)])",
}
WORK = {
    "a small Adam step": """
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
optimizer, batch, calls = torch.optim.Adam(model.parameters()), torch.rand(32, 64), 100
def work():
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()
""",
    "a small generate": """
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(vocab_size=512, n_embd=64, n_layer=2, n_head=2)).eval()
prompt, calls = torch.arange(8)[None], 2
def work():
    model.generate(prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=0)
""",
    "add_ on one element, which has a typed kernel": """
t, calls = torch.zeros(1), 20_000
work = lambda: t.add_(t)
""",
    "neg_ on one element, which has a boxed one": """
work, calls = torch.zeros(1).neg_, 20_000
""",
    "add with out= on one element": """
t, calls = torch.zeros(1), 20_000
work = lambda: torch.add(t, t, out=t)
""",
}
SERVE = """
import sys, timeit
for _ in sys.stdin:
    print(timeit.timeit(work, number=calls) / calls, flush=True)
"""


def start(setup, work):
    code = f"import torch; torch.manual_seed(0); torch.set_num_threads(1)\n{setup}\n{work}{SERVE}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-c", code], text=True, **pipes)


def turn(process):
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


@pytest.mark.parametrize("work", WORK)
def test_operators(note, work):
    # Several of each, since two equal processes can differ by a few percent.
    ratios = {name: [] for name in SETUPS}
    for _ in range(3):
        processes = {name: start(setup, WORK[work]) for name, setup in SETUPS.items()}
        for _ in range(TURNS):
            times = {name: turn(process) for name, process in processes.items()}
            for name, time in times.items():
                ratios[name].append(time / times["stock"])
        for process in processes.values():
            process.communicate()
    found = ", ".join(f"{name} {statistics.median(ratios[name]):.3f}" for name in list(SETUPS)[1:])
    note(f"{work}, over stock's {times['stock'] * 1e6:.1f} us: {found}")
