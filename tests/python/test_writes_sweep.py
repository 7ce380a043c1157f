"""Each operator in torch's own database, on guarded tensors and beside them."""

import contextlib
import itertools
import os
import warnings
from collections import Counter

import pytest
import torch
from support import run_python
from torch.utils._pytree import tree_leaves, tree_map

# How many samples of each operator are tried. `make soak` takes more.
SAMPLES = int(os.environ.get("SAMPLES", "5"))
# In elements, on each side of a tensor. It keeps the alignment.
MARGIN = 64


def is_dense(value):
    return type(value) is torch.Tensor and value.layout == torch.strided


class Copies:
    """Arguments, with each tensor in the middle of a storage of its own."""

    def __init__(self, arguments):
        self.storages = []
        self.args, self.kwargs = tree_map(self.place, arguments)

    def place(self, value):
        if not is_dense(value):
            return value.clone() if isinstance(value, torch.Tensor) else value
        steps = zip(value.shape, value.stride(), strict=True)
        span = value.numel() and 1 + sum((size - 1) * stride for size, stride in steps)
        flat = torch.zeros(span + 2 * MARGIN, dtype=value.dtype)
        flat[MARGIN:-MARGIN] = value.as_strided([span], [1]) if span else 0
        self.storages.append(flat)
        return flat.as_strided(value.shape, value.stride(), MARGIN)

    def margins(self):
        return [part for flat in self.storages for part in (flat[:MARGIN], flat[-MARGIN:])]

    def call(self, function):
        torch.default_generator.manual_seed(0)
        return function(*self.args, **self.kwargs), self.args, self.kwargs


def under_guards(ext, copies, parts, function):
    """The outcome, or `None` if it was refused. Either way the guarded bytes must stay."""
    guards = [ext.read(part) for part in parts]
    before = [guard.bytes() for guard in guards]
    try:
        return copies.call(function)
    except RuntimeError as error:
        if "borrowed by a ReadGuard" not in str(error):
            raise
        return None
    finally:
        assert [guard.bytes() for guard in guards] == before, "it wrote under a guard"


def assert_same(found, expected):
    found, expected = (
        [it for it in tree_leaves(side) if isinstance(it, torch.Tensor)]
        for side in (found, expected)
    )
    torch.testing.assert_close(found, expected, equal_nan=True)


def check(ext, kind, function, arguments, counts):
    stock, untouched = Copies(arguments), Copies(arguments)
    try:
        expected = stock.call(function)
    except (RuntimeError, TypeError, IndexError):
        return
    pairs = list(zip(stock.storages, untouched.storages, strict=True))
    writes = any(not a.view(torch.uint8).equal(b.view(torch.uint8)) for a, b in pairs)
    # With a momentum of 0 it writes its statistics as they were.
    writes |= "batch_norm" in str(function)

    whole = Copies(arguments)
    is_refused = under_guards(ext, whole, whole.storages, function) is None
    assert not is_refused or writes or kind != "plain", "it was refused, and writes nothing"
    counts[kind, is_refused] += 1

    beside = Copies(arguments)
    found = under_guards(ext, beside, beside.margins(), function)
    # An output that grows does so into the margin.
    assert found is not None or kind == "resized", "it was refused beside a guard"
    if found is not None:
        assert_same(found, expected)


def variants(info, sample):
    args = sample.input, *sample.args
    yield "plain", info.op, (args, sample.kwargs)
    if info.inplace_variant:
        yield (
            "resized" if sample.broadcasts_input else "in place",
            info.inplace_variant,
            (args, sample.kwargs),
        )
    if info.supports_out:
        with contextlib.suppress(RuntimeError, TypeError, IndexError):
            result = Copies((args, sample.kwargs)).call(info.op)[0]
            result = tuple(result) if isinstance(result, tuple) else result
            for kind, make in ("out", torch.ones_like), ("resized", lambda it: it.new_empty(0)):
                yield kind, info.op, (args, sample.kwargs | {"out": tree_map(make, result)})


def sweep(ext):
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # So that uninitialised memory is filled, and can be compared.
    torch.use_deterministic_algorithms(True, warn_only=True)
    modes = itertools.cycle([contextlib.nullcontext, torch.inference_mode])
    counts, wrong = Counter(), {}
    for info in op_db:
        dtypes = info.supported_dtypes("cpu") & {torch.float32, torch.int64}
        # Those that go by a storage's own offsets would reach the margins.
        if not dtypes or "jiterator" in info.name or info.name.startswith(("as_strided", "resize")):
            continue
        dtype = torch.float32 if torch.float32 in dtypes else torch.int64
        samples = list(info.sample_inputs("cpu", dtype))
        for sample in samples[:: -(-len(samples) // SAMPLES) or 1]:
            for kind, function, arguments in list(variants(info, sample)):
                try:
                    with next(modes)() if kind != "resized" else contextlib.nullcontext():
                        check(ext, kind, function, arguments, counts)
                except Exception as error:
                    wrong[info.full_name, kind] = str(error)[:200]
    assert not wrong, "\n".join(f"{name}: {error}" for name, error in wrong.items())
    assert counts["plain", False] > 2000 and counts["plain", True] > 5, counts
    assert min(counts[kind, True] for kind in ("in place", "out", "resized")) > 300, counts
    print(counts)


def run_sweep():
    print(run_python("import ext_harness, test_writes_sweep as it; it.sweep(ext_harness)").stdout)


@pytest.mark.not_under_memcheck
def test_no_operator_writes_under_a_guard_and_each_works_beside_one():
    run_sweep()


@pytest.mark.soak
def test_the_same_for_more_samples(monkeypatch):
    monkeypatch.setenv("SAMPLES", "60")
    run_sweep()
