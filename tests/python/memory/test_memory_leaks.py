"""Planted leaks. The marked line is to come first in the report, and so is its holder."""

import re

import pytest
from gpu import gpu_variables
from memory_support import run_script

pytestmark = pytest.mark.not_under_memcheck

# For each: what the first holder says, and the script.
GALLERY = {
    "a running total inside main": (
        r"main\(\)\.total\.grad_fn +activations, in an autograd graph",
        """
        def main():
            weights, total = torch.ones(1 << 17, requires_grad=True), 0
            for _ in range(40):
                weights.exp().sum().backward()
                total += weights.exp().sum()  # leak
        main()
        """,
    ),
    "corners of large tensors": (
        r"corners\[\*\] +views that use under 1%",
        """
        corners = []
        for _ in range(20):
            corners.append(torch.ones(512, 512)[0, 0])  # leak
        """,
    ),
    "a hook that keeps outputs": (
        r"seen\[\*\]",
        """
        model, seen = torch.nn.Sequential(torch.nn.ReLU()), []
        model[0].register_forward_hook(lambda *call: seen.append(call[-1]))
        batch = torch.ones(1 << 18)
        for _ in range(20):
            model(batch)  # leak
        """,
    ),
    "an lru_cache": (
        r"mask +the cache of an lru_cache",
        """
        @functools.lru_cache(None)
        def mask(length):
            return torch.ones(length, length)  # leak
        for length in range(500, 510):
            mask(length)
        """,
    ),
    "kept exceptions": (
        r"errors\[\*\].__traceback__.<attempt>.batch +an exception's traceback",
        """
        def attempt():
            batch = torch.ones(1 << 18)  # leak
            raise ValueError
        errors = []
        for _ in range(10):
            try:
                attempt()
            except ValueError as error:
                errors.append(error)
        """,
    ),
    "cycles with the collector off": (
        r"<Job>\.output +a reference cycle.*<Job>\.me",
        """
        class Job:
            def __init__(self):
                self.me, self.output = self, torch.ones(1 << 18)  # leak
        gc.disable()
        for _ in range(3):
            Job()
        """,
    ),
    "a default argument": (
        r"log\.__defaults__\[0\]\[\*\]",
        """
        def log(value, history=[]):
            history.append(value)
        for _ in range(10):
            log(torch.ones(1 << 18))  # leak
        """,
    ),
    "a slow leak beside a large model": (
        r"history\[\*\]",
        """
        model, history = torch.zeros(1 << 24), []
        for _ in range(60):
            history.append(torch.ones(1 << 14))  # leak
            time.sleep(0.005)
        """,
    ),
    "views of our loader's batches": (
        r"kept\[\*\] +views",
        """
        kept, rows = [], torch.ones(1, 1 << 18).expand(20, -1)
        loader = rp.shm.DataLoader(rows, num_workers=1, multiprocessing_context="fork")
        for batch in loader:  # leak
            kept.append(batch[0, 0])
        """,
    ),
    "batches of torch's loader": (
        r"kept\[\*\]",
        """
        rows = torch.ones(1, 1 << 18).expand(9, -1)
        loader = torch.utils.data.DataLoader(rows, num_workers=1, multiprocessing_context="fork")
        kept = list(loader)  # leak
        """,
    ),
    "wrapped buffers": (
        r"frames\[\*\]",
        """
        frames = {}
        for number in range(10):
            frames[str(number)] = rp.wrap(bytearray(1 << 20))  # leak
        """,
    ),
    "a mapped checkpoint": (
        r"state\['weight'\]",
        """
        torch.save({"weight": torch.empty(1, 256).expand(1024, -1).clone()}, "saved")
        state = torch.load("saved", mmap=True)  # leak
        """,
    ),
    "losses kept for a plot": (
        r"losses\[\*\]\.grad_fn +activations, in \d+ autograd graphs",
        """
        model, losses = torch.nn.Linear(256, 1024), []
        for _ in range(20):
            losses.append(model(torch.ones(256, 256)).tanh().mean())  # leak
        """,
    ),
    "a hidden state that is never detached": (
        r"state\.grad_fn +activations, in an autograd graph",
        """
        cell, state = torch.nn.RNNCell(8, 128), None
        for _ in range(40):
            state = cell(torch.ones(1024, 8), state)  # leak
        """,
    ),
    "a running mean with its graph": (
        r"norm\.mean\.grad_fn +activations",
        """
        norm, scale = torch.nn.Module(), torch.ones(1 << 18, requires_grad=True)
        norm.register_buffer("mean", torch.zeros(()))
        for _ in range(20):
            norm.mean = norm.mean.lerp(scale.exp().mean(), 0.1)  # leak
        """,
    ),
    "an output saved on its own ctx": (
        r"<KeepBackward> +activations, .*a reference cycle inside autograd",
        """
        class Keep(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.output = x * 2  # leak
                return ctx.output
        gc.disable()
        weights = torch.ones(1 << 18, requires_grad=True)
        for _ in range(10):
            Keep.apply(weights)
        """,
    ),
    "a pack hook that keeps its tensor": (
        r"<ReluBackward0> +activations, .*cycle inside autograd",
        """
        weights = torch.ones(1 << 18, requires_grad=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda it: it, lambda it: it):
            for _ in range(10):
                weights.relu()  # leak
        """,
    ),
    "a model in a cycle with its own hook": (
        r"<Net> +parameters, a reference cycle.*_forward_hooks",
        """
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.empty(1 << 18))  # leak
                self.register_forward_hook(lambda *_: self.weight)
        gc.disable()
        for _ in range(10):
            Net()
        """,
    ),
    "a deleted model that its optimiser keeps": (
        r"optimizer +parameters",
        """
        weight = torch.nn.Parameter(torch.empty(1 << 20))  # leak
        optimizer = torch.optim.SGD([weight])
        del weight
        """,
    ),
    "a method under an lru_cache": (
        r"Encoder\.width +the cache of an lru_cache",
        """
        class Encoder:
            def __init__(self):
                self.table = torch.empty(1 << 18)  # leak
            @functools.cache
            def width(self):
                return len(self.table)
        for _ in range(10):
            Encoder().width()
        """,
    ),
    "a list on a class": (
        r"Session\.past\[\*\]",
        """
        class Session:
            past = []
            def step(self):
                self.past.append(torch.empty(1 << 18))  # leak
        for _ in range(10):
            Session().step()
        """,
    ),
    "a cache of keys and values for each request": (
        r"model\[\*\]\.cache\[\*\]",
        """
        model = torch.nn.ModuleList(torch.nn.Identity() for _ in range(3))
        for request in range(10):
            for layer in model:
                vars(layer).setdefault("cache", {})[request] = torch.empty(1 << 17)  # leak
        del layer
        """,
    ),
    "futures that are never dropped": (
        r"futures\[\*\]\._result",
        """
        from concurrent.futures import ThreadPoolExecutor
        def work():
            return torch.empty(1 << 18)  # leak
        with ThreadPoolExecutor(1) as pool:
            futures = [pool.submit(work) for _ in range(10)]
        """,
    ),
    "a queue that nobody reads": (
        r"results\.queue\[\*\]\['logits'\]",
        """
        import queue
        results = queue.Queue()
        for step in range(10):
            results.put({"step": step, "logits": torch.empty(1 << 18)})  # leak
        """,
    ),
    "streams that were left half read": (
        r"streams\[\*\]\.<generate>\.past",
        """
        def generate():
            past = torch.empty(1 << 18)  # leak
            yield from range(len(past))
        streams = [generate() for _ in range(10)]
        tokens = [next(stream) for stream in streams]
        """,
    ),
    "callbacks that are never unregistered": (
        r"listeners\[\*\]\.__self__\.state",
        """
        class Worker:
            def __init__(self):
                self.state = torch.empty(1 << 18)  # leak
                listeners.append(self.on_event)
            def on_event(self):
                pass
        listeners = []
        for _ in range(10):
            Worker()
        """,
    ),
    "arrays over large tensors": (
        r"scores\[\*\] +views",
        """
        scores = []
        for _ in range(10):
            scores.append(torch.ones(512, 512).numpy()[0])  # leak
        """,
    ),
}
# These launch no kernel once `ones` is `empty`, so the simulation can run them.
ON_A_GPU = [
    "corners of large tensors",
    "an lru_cache",
    "kept exceptions",
    "cycles with the collector off",
    "a default argument",
    "a slow leak beside a large model",
    "a model in a cycle with its own hook",
    "a deleted model that its optimiser keeps",
    "a method under an lru_cache",
    "a list on a class",
    "a cache of keys and values for each request",
    "futures that are never dropped",
    "a queue that nobody reads",
    "streams that were left half read",
    "callbacks that are never unregistered",
]


@pytest.mark.parametrize(
    ("name", "device"), [*((it, "cpu") for it in GALLERY), *((it, "cuda") for it in ON_A_GPU)]
)
def test_the_leak_comes_first(name, device, tmp_path):
    (holder, script), variables = GALLERY[name], {}
    if device == "cuda":
        script = re.sub(
            r"torch\.(?:ones|zeros|empty)\(([^()]*)\)", r"torch.empty(\1, device=0)", script
        )
        variables = gpu_variables(1)
    status, report = run_script(tmp_path, script, variables=variables)
    lines = (tmp_path / "script.py").read_text().splitlines()
    planted = 1 + next(at for at, line in enumerate(lines) if line.endswith("# leak"))
    tag, line = re.search(r"(\[cuda:0\] )?script.py:(\d+)", report).groups()
    assert (status, bool(tag), int(line)) == (0, device == "cuda", planted), report
    first = re.search(r"(?m)(?:^ +(?:\d+% )?held by |^Holders.*\n +\S+ \S+  )(.*)", report)[1]
    assert re.match(holder, re.sub(r"^(\S+): ", r"\1 ", first)), report
