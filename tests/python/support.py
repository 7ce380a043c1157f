"""Helpers that several test files use."""

import functools
import importlib
import inspect
import os
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
import zygote
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

needs_materializer = pytest.mark.skipif(
    torch.__version__ < (2, 13), reason="torch has no materializer hook before 2.13"
)


def run_python(code, check=True):
    """Runs `code` in a fresh interpreter, and returns the finished process."""
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        timeout=240,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
    )
    if check:
        assert done.returncode == 0, done.stdout + done.stderr
    return done


def isolated(test, environment=lambda **arguments: {}):
    """Runs a test in a process of its own, which must then exit cleanly.

    `environment` gives the variables that must be set before torch is imported.
    """
    module = inspect.getmodule(test).__name__

    def run(**arguments):
        call = f"{module}.{test.__name__}.body(**{arguments!r})"
        code, output = zygote.run(f"import torch, {module}; {call}", **environment(**arguments))
        assert code == 0 and "terminate called" not in output, output

    run.body, run.__signature__ = test, inspect.signature(test)
    run.__name__, run.pytestmark = test.__name__, getattr(test, "pytestmark", [])
    return pytest.mark.not_under_memcheck(run)


@functools.cache
def operators():
    """For the tests that share a process, where a name can be registered only once."""
    return importlib.import_module("ext_harness").operators()


@functools.cache
def signatures():
    return importlib.import_module("ext_harness").signatures()


class Owner:
    """A storage over a bytearray, and the number of times that it has been freed."""

    def __init__(self, nbytes=16):
        self.frees = 0
        self.bytes = bytearray(nbytes)

    def free(self):
        self.frees += 1

    def data_ptr(self):
        return rp.DataPtr(self.bytes, on_free=self.free)

    def storage(self):
        return rp.StoragePtr.from_data_ptr(self.data_ptr())

    def handle(self):
        return rp.TensorPtr.from_storage(self.storage(), torch.float32, len(self.bytes) // 4)

    def tensor(self):
        return self.handle().tensor()


def address_of(buffer):
    import numpy as np

    return np.frombuffer(buffer, np.uint8).ctypes.data


def data_address(tensor):
    return rp.TensorPtr(tensor).data_address


class Wrapper(torch.Tensor):
    """Claims to be on the CPU, and has no bytes."""

    @staticmethod
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (2, 3))

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise NotImplementedError(func)


def inference():
    with torch.inference_mode():
        return torch.ones(2, 3)


def shrunk():
    tensor = torch.ones(100)
    tensor.untyped_storage().resize_(8)
    return tensor


def emptied():
    tensor = torch.ones(2, 3)
    tensor.untyped_storage().resize_(0)
    return tensor


ROWS = [torch.ones(2, 3), torch.ones(1, 3)]

KINDS = {
    "plain": lambda: torch.arange(6.0).reshape(2, 3),
    "transposed": lambda: torch.arange(6.0).reshape(2, 3).T,
    "expanded": lambda: torch.ones(3).expand(2, 3),
    "scalar": lambda: torch.tensor(1.5),
    "empty": lambda: torch.ones(0, 3),
    "integer": lambda: torch.arange(6),
    "bfloat16": lambda: torch.ones(2, 3, dtype=torch.bfloat16),
    "parameter": lambda: torch.nn.Parameter(torch.ones(2, 3)),
    "non-leaf": lambda: torch.ones(2, 3, requires_grad=True) * 2,
    "read-only": lambda: rp.wrap(bytes(24), dtype=torch.float32, shape=(2, 3)),
    "shared": lambda: torch.ones(2, 3).share_memory_(),
    "inference": inference,
    "conjugate": lambda: torch.ones(2, 3, dtype=torch.complex64).conj(),
    "negative": lambda: torch.ones(2, 3)._neg_view(),
    "sparse": lambda: torch.eye(2).to_sparse(),
    "csr": lambda: torch.eye(2).to_sparse_csr(),
    "mkldnn": lambda: torch.ones(2, 3).to_mkldnn(),
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(2, 3), 0.1, 0, torch.qint8),
    "nested": lambda: torch.nested.nested_tensor(ROWS),
    "jagged": lambda: torch.nested.nested_tensor(ROWS, layout=torch.jagged),
    "meta": lambda: torch.ones(2, 3, device="meta"),
    "fake": lambda: FakeTensorMode().from_tensor(torch.ones(2, 3)),
    "symbolic": lambda: FakeTensorMode(shape_env=ShapeEnv()).from_tensor(torch.ones(4, 5)),
    "wrapper": Wrapper,
    "functional": lambda: torch._to_functional_tensor(torch.ones(2, 3)),
    "zero": lambda: torch._efficientzerotensor(2, 3),
    "batched": lambda: torch._C._functorch._add_batch_dim(torch.ones(2, 3), 0, 1),
    "shrunk": shrunk,
    "emptied": emptied,
}


def tensor_of_kind(kind):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return KINDS[kind]()
