"""Planted leaks. The marked line is to come first in the report, with the right holder under it."""

import re

import pytest
from memory_support import run_script

pytestmark = pytest.mark.not_under_memcheck

# For each: what the first holder says, and the script.
GALLERY = {
    "a running total inside main": (
        r"main\(\)\.total\.grad_fn: an autograd graph",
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
        r"corners\[0\]: a view with 4 bytes of 1 MiB",
        """
        corners = []
        for _ in range(20):
            corners.append(torch.ones(512, 512)[0, 0])  # leak
        """,
    ),
    "a hook that keeps outputs": (
        r"seen\[0\]",
        """
        model, seen = torch.nn.Sequential(torch.nn.ReLU()), []
        model[0].register_forward_hook(lambda *call: seen.append(call[-1]))
        batch = torch.ones(1 << 18)
        for _ in range(20):
            model(batch)  # leak
        """,
    ),
    "an lru_cache": (
        r"mask: the cache of an lru_cache",
        """
        @functools.lru_cache(None)
        def mask(length):
            return torch.ones(length, length)  # leak
        for length in range(500, 510):
            mask(length)
        """,
    ),
    "kept exceptions": (
        r"errors\[\d+\].*an exception, whose traceback keeps the variable attempt\(\)\.batch",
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
        r"<Job>\.output: a reference cycle",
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
        r"log\.__defaults__\[0\]\[0\]",
        """
        def log(value, history=[]):
            history.append(value)
        for _ in range(10):
            log(torch.ones(1 << 18))  # leak
        """,
    ),
    "a slow leak beside a large model": (
        r"history\[0\]",
        """
        model, history = torch.zeros(1 << 24), []
        for _ in range(60):
            history.append(torch.ones(1 << 14))  # leak
            time.sleep(0.005)
        """,
    ),
    "views of our loader's batches": (
        r"kept\[0\]: a view with 4 bytes",
        """
        kept, rows = [], torch.ones(1, 1 << 18).expand(20, -1)
        loader = rp.shm.DataLoader(rows, num_workers=1, multiprocessing_context="fork")
        for batch in loader:  # leak
            kept.append(batch[0, 0])
        """,
    ),
    "batches of torch's loader": (
        r"kept\[0\]",
        """
        rows = torch.ones(1, 1 << 18).expand(9, -1)
        loader = torch.utils.data.DataLoader(rows, num_workers=1, multiprocessing_context="fork")
        kept = list(loader)  # leak
        """,
    ),
    "wrapped buffers": (
        r"frames\['0'\]",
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
}


@pytest.mark.parametrize("name", GALLERY)
def test_the_leak_comes_first(name, tmp_path):
    holder, script = GALLERY[name]
    status, report = run_script(tmp_path, script)
    lines = (tmp_path / "script.py").read_text().splitlines()
    planted = 1 + next(at for at, line in enumerate(lines) if line.endswith("# leak"))
    assert status == 0 and re.search(r"script.py:(\d+)", report)[1] == str(planted), report
    assert re.match(holder, re.search(r"held by (.*)", report)[1]), report
