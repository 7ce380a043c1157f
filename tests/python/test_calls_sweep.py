"""Each ATen overload that a float32 sample in torch's own database reaches, called from Rust."""

import contextlib
import warnings

import pytest
import torch
from support import run_python
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# How many calls of each overload are compared.
CALLS = 4


def copy(value):
    return tree_map_only(torch.Tensor, torch.clone, value)


def outcome(function, args, kwargs):
    """The results, and what became of the arguments. Both are on copies, and from one seed."""
    args, kwargs = copy((args, kwargs))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        results = function(*args, **kwargs)
    tensors = [it for it in tree_leaves((args, kwargs)) if isinstance(it, torch.Tensor)]
    return tree_leaves(results), tensors


class Compare(TorchDispatchMode):
    def __init__(self, ext):
        super().__init__()
        self.ext, self.calls, self.unchecked, self.wrong = ext, {}, set(), {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace == "aten" and self.calls.get(func, 0) < CALLS:
            expected = outcome(func, args, kwargs)
            self.calls[func] = self.calls.get(func, 0) + 1
            try:
                found = outcome(self.from_rust(func), args, kwargs)
                torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
            except Exception as error:
                self.wrong[str(func)] = error
        return func(*args, **kwargs)

    def from_rust(self, func):
        op = self.ext.Operator(f"{func._schema.name}.{func._overloadname}")

        def call(*args, **kwargs):
            try:
                return op(*args, **kwargs)
            except ValueError as error:
                if "call_unchecked" not in str(error):
                    raise
            self.unchecked.add(func)
            return op.unchecked(args, kwargs)

        return call


def run_variants(info, sample):
    arguments = sample.input, *sample.args
    result = info.op(*arguments, **sample.kwargs)
    if info.supports_out:
        info.op(*arguments, **sample.kwargs, out=copy(result))
    if info.inplace_variant and not sample.broadcasts_input:
        info.inplace_variant(copy(sample.input), *sample.args, **sample.kwargs)


def sweep(ext):
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # So that uninitialised memory is filled, and can be compared.
    torch.use_deterministic_algorithms(True, warn_only=True)
    compare = Compare(ext)
    for info in op_db:
        if torch.float32 in info.supported_dtypes("cpu") and "jiterator" not in info.name:
            for sample in info.sample_inputs("cpu", torch.float32):
                # Some variants refuse some samples, in Python too.
                with contextlib.suppress(RuntimeError, TypeError), compare:
                    run_variants(info, sample)
    assert not compare.wrong, compare.wrong
    assert len(compare.calls) > 850
    print(f"{len(compare.calls)} overloads agree, {len(compare.unchecked)} through call_unchecked")


@pytest.mark.not_under_memcheck
def test_every_overload_gives_what_python_gets():
    print(run_python("import ext_harness, test_calls_sweep as it; it.sweep(ext_harness)").stdout)
