"""Hostile arguments for each overload that a safe call allows. None may crash or hang."""

import contextlib
import ctypes
import mmap
import os
import random
import resource
import signal
import traceback
import warnings
from collections import defaultdict
from multiprocessing.sharedctypes import RawArray, RawValue
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from support import run_python
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

LIST = Path(__file__).parents[2] / "src/ops/allowed.txt"
# Of the processor's time, for one call.
SECONDS = 3
EXTREMES = [
    -(2**63),
    2**63 - 1,
    2**62,
    -(2**31),
    2**31 - 1,
    2**31,
    2**40,
    -(2**40),
    1000,
    -1000,
]
FLOATS = [0.0, 0.1, 0.5, 1.0, 2.0, -1.0, 1e30, float("inf"), float("nan")]
DTYPES = [torch.float32] * 6 + [torch.int64] * 2 + [torch.float64, torch.bfloat16, torch.complex64]
DTYPES += [torch.int32, torch.int8, torch.uint8, torch.bool]
WORDS = """
    none mean sum prod amax add multiply trunc floor tanh constant reflect replicate circular same
    valid L U reduced complete r fro nuc linear nearest left right ij xy ortho ij,jk->ik ii ...
""".split()  # noqa: SIM905
SHAPES = {
    1: [[3], [4]],
    2: [[3, 3], [2, 3]],
    3: [[2, 3, 3], [3, 3, 3]],
    4: [[2, 3, 3, 3], [3, 3, 3, 3]],
}
SHAPES |= {0: [[]], 5: [[3, 3, 3, 3, 3]]}


def allowed():
    lines = (line.split(": ") for line in LIST.read_text().splitlines() if not line.startswith("#"))
    return [f"{name}.{overload}" for name, overloads in lines for overload in overloads.split()]


class Fenced:
    """Pages between two that may not be touched, so that a small overrun of a tensor crashes."""

    SLOTS, SIZE = 24, 2 * mmap.PAGESIZE

    def __init__(self):
        self.pages, self.used = mmap.mmap(-1, (2 * self.SLOTS + 1) * self.SIZE, mmap.MAP_PRIVATE), 0
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.pages))
        for slot in range(self.SLOTS + 1):
            fence = ctypes.c_void_p(start + 2 * slot * self.SIZE)
            assert ctypes.CDLL(None).mprotect(fence, self.SIZE, 0) == 0

    def copy(self, tensor, at_end):
        if not 0 < tensor.nbytes <= self.SIZE:
            return tensor.clone()
        self.used = (self.used + 1) % self.SLOTS
        offset = (2 * self.used + 1) * self.SIZE + at_end * (self.SIZE - tensor.nbytes)
        return rp.wrap(self.pages, dtype=tensor.dtype, shape=tensor.shape, offset=offset).copy_(
            tensor
        )


class Arguments:
    """Mostly valid, so that a call gets past its first checks, with a few wild values."""

    def __init__(self, seed, fenced):
        self.random, self.fenced = random.Random(seed), fenced
        self.choice = self.random.choice
        self.wildness = self.choice([0.05, 0.2, 0.5])
        self.dtype, self.rank = self.choice(DTYPES), self.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5])
        self.shape = self.choice(SHAPES[self.rank])

    def is_wild(self):
        return self.random.random() < self.wildness

    def integer(self):
        if self.is_wild():
            return self.choice([*EXTREMES, 0, 0, -1, -1, -2, 7])
        return self.choice([0, 1, 1, 1, 2, 2, 3])

    def tensor(self, name):
        is_index = any(
            it in name for it in ("ind", "offsets", "target", "repeats", "sorter", "lengths")
        )
        dtype = (
            torch.int64 if is_index else torch.bool if name in ("mask", "condition") else self.dtype
        )
        dtype = self.choice(DTYPES) if self.is_wild() else dtype
        shape = self.shape
        if name != "self" and self.random.random() < 0.4:
            shape = self.choice(SHAPES[self.choice([0, 1, 1, 1, 2, 2, 3])])
        if self.is_wild():
            shape = [
                self.choice([0, 1, 1, 2, 3, 5]) for _ in range(self.choice([len(shape), *range(6)]))
            ]
        count = torch.Size(shape).numel()
        if dtype.is_floating_point or dtype.is_complex:
            some = [
                self.choice(FLOATS) if self.is_wild() else self.random.random() for _ in range(5)
            ]
        else:
            some = [self.integer() for _ in range(self.choice([1, 3]))]
        values = self.random.choices(some, k=count)
        values = sorted(values) if name == "offsets" and not self.is_wild() else values
        tensor = torch.tensor(values).to(dtype).reshape(shape)
        tensor = self.fenced.copy(tensor, self.random.random() < 0.8)
        if shape and self.is_wild():
            tensor = self.choice(
                [tensor.transpose(0, -1), tensor[:1].expand(shape), tensor[..., ::2]]
            )
        return tensor

    def value(self, kind, name, length=None):
        match kind.kind():
            case "OptionalType":
                return self.choice([None, self.value(kind.getElementType(), name, length)])
            case "ListType":
                usual = length or self.choice([1, 2, self.rank, max(self.rank - 2, 0)])
                count = self.choice(range(7)) if self.is_wild() else usual
                return [self.value(kind.getElementType(), name) for _ in range(count)]
            case "TensorType":
                return self.tensor(name)
            case "IntType" | "SymIntType":
                return self.integer()
            case "FloatType":
                return self.choice(FLOATS if self.is_wild() else FLOATS[:5])
            case "NumberType":
                return self.choice([self.integer(), self.integer(), self.choice(FLOATS)])
            case "BoolType" | "SymBoolType":
                return self.choice([False, True])
            case "StringType":
                return self.choice(WORDS)
            case "ScalarTypeType":
                return self.choice([self.dtype, self.choice(DTYPES)])
            case "DeviceObjType":
                return torch.device("cpu")
            case "LayoutType":
                return self.choice([torch.strided] * 4 + [torch.sparse_coo, torch.sparse_csr])
            case "MemoryFormatType":
                return self.choice(
                    [torch.contiguous_format, torch.channels_last, torch.preserve_format]
                )
        return None

    def of(self, schema):
        given = [
            it
            for it in schema.arguments
            if not it.has_default_value() or self.random.random() < 0.7
        ]
        values = {it.name: self.value(it.real_type, it.name, it.N) for it in given}
        for it in given:
            if (
                it.is_out
                and isinstance(values[it.name], torch.Tensor)
                and self.random.random() < 0.6
            ):
                values[it.name] = values[it.name].new_empty(0)
        return values

    def changed(self, schema, valid):
        """Arguments that have worked, with one or two of them changed."""
        values = tree_map_only(torch.Tensor, self.place, valid)
        for it in self.random.choices(schema.arguments, k=self.choice([1, 1, 2])):
            fresh = self.value(it.real_type, it.name, it.N)
            keeps = values.get(it.name) is not None and self.random.random() < 0.7
            values[it.name] = self.nudged(values[it.name], fresh) if keeps else fresh
        return values

    def place(self, tensor):
        return self.fenced.copy(tensor, True) if tensor.layout == torch.strided else tensor.clone()

    def nudged(self, value, fresh):
        if type(value) is int:
            return self.choice(
                [max(value - 1, -9), min(value, 9) + 1, 0, -1, self.choice(EXTREMES)]
            )
        if isinstance(value, list) and value:
            at = self.random.randrange(len(value))
            new = self.choice([[self.nudged(value[at], value[at])]] * 4 + [[], [value[at]] * 2])
            return value[:at] + new + value[at + 1 :]
        if (
            not isinstance(value, torch.Tensor)
            or value.layout != torch.strided
            or not value.numel()
        ):
            return fresh
        value, dim = torch.atleast_1d(value), self.random.randrange(max(value.dim(), 1))
        match self.random.randrange(6):
            case 0:
                size = self.choice([0, 1, value.shape[dim] - 1])
                return self.place(value.narrow(dim, 0, size))
            case 1:
                return self.place(
                    self.choice([torch.cat([value, value], dim), value[None], value[0]])
                )
            case 2:
                return self.place(value.to(self.choice(DTYPES)))
            case _:
                wild = FLOATS if value.is_floating_point() else [*EXTREMES, -1, -2, 0, 9]
                flat = value.flatten().clone()
                flat[self.random.randrange(len(flat))] = torch.tensor(self.choice(wild)).to(
                    value.dtype
                )
                return self.place(flat.view(value.shape))


class Samples(TorchDispatchMode):
    """Some valid arguments for each overload, from torch's own database."""

    def __init__(self):
        super().__init__()
        self.found = defaultdict(list)

    def collect(self):
        from torch.testing._internal.common_methods_invocations import op_db

        for info in (it for it in op_db if "jiterator" not in it.name):
            for dtype in info.supported_dtypes("cpu") & {torch.float32, torch.int64}:
                samples = list(info.sample_inputs("cpu", dtype))
                for sample in samples[:: len(samples) // 8 + 1]:
                    # In inference mode a composite operator is seen whole.
                    with contextlib.suppress(Exception), torch.inference_mode(), self:
                        info.op(sample.input, *sample.args, **sample.kwargs)
        return self.found

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        names = (it.name for it in func._schema.arguments)
        values = dict(zip(names, args, strict=False)) | (kwargs or {})
        if all(it.nbytes < Fenced.SIZE for it in tree_leaves(values) if type(it) is torch.Tensor):
            self.found[func._schema.name.rstrip("_")].append(values)
        return func(*args, **kwargs or {})


def overload(name):
    packet, _, which = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), which)


def work(ext, name, samples, calls, progress, fenced):
    """Runs in a child. `progress` has the call that it is in, and how many have succeeded."""
    op, schema = ext.Operator(f"aten::{name}"), overload(name)._schema
    own = {it.name for it in schema.arguments}
    valid = [it for it in samples.get(schema.name.rstrip("_"), [])[:40] if it.keys() <= own]
    for call in range(calls):
        maker = Arguments(f"{name} {call}", fenced)
        arguments = maker.of(schema)
        if valid and schema.arguments and call % 4:
            outs = {it.name: arguments[it.name] for it in schema.arguments if it.is_out}
            arguments = maker.changed(schema, outs | maker.choice(valid))
        progress.say(name, call, arguments)
        before = tree_map_only(torch.Tensor, torch.clone, arguments) if len(valid) < 60 else None
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
        with contextlib.suppress(Exception), rp.memory.limit("4MiB"):
            op(**arguments)
            progress.successes.value += 1
            valid += [before] if before else []
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


class Progress:
    """What a child leaves for its parent."""

    def __init__(self):
        self.place, self.successes = RawValue("q"), RawValue("q")
        self.call = RawArray("c", 1000)

    def say(self, name, call, arguments):
        self.call.value = f"{name}, call {call}: {brief(arguments)}".encode()[:999]


def fuzz(ext, calls, part=slice(None), has_samples=True):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    defined = set(torch._C._dispatch_get_all_op_names())
    names = [it for it in allowed()[part] if f"aten::{it.removesuffix('.default')}" in defined]
    samples, progress, faults = Samples().collect() if has_samples else {}, Progress(), []
    while progress.place.value < len(names):
        if not (child := os.fork()):
            try:
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                # So that a large size is refused, and is not taken for a hang.
                size = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
                resource.setrlimit(resource.RLIMIT_AS, (size + (1 << 30),) * 2)
                fenced = Fenced()
                for name in names[progress.place.value :]:
                    work(ext, name, samples, calls, progress, fenced)
                    progress.place.value += 1
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            faults.append(
                f"{signal.strsignal(-code) if code < 0 else code}: {progress.call.value.decode()}"
            )
            progress.place.value += 1
    assert not faults, "\n" + "\n".join(faults)
    successes = progress.successes.value
    assert successes > len(names) * calls / 5, "most calls were refused at once"
    print(f"{len(names)} overloads, {len(names) * calls} calls, {successes} of which succeeded")


def brief(value):
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype)[6:]}{list(value.shape)}"
    if isinstance(value, dict):
        return ", ".join(f"{name}={brief(it)}" for name, it in value.items())
    return f"[{', '.join(map(brief, value))}]" if isinstance(value, list) else repr(value)


def run_fuzz(*arguments):
    code = f"import ext_harness, test_calls_fuzz as it; it.fuzz(ext_harness, *{arguments})"
    print(run_python(code).stdout)


@pytest.mark.not_under_memcheck
def test_no_allowed_overload_crashes_or_hangs():
    run_fuzz(8, slice(None), False)


@pytest.mark.soak
@pytest.mark.parametrize("part", range(8))
def test_the_same_for_many_calls(part):
    run_fuzz(500, slice(part, None, 8))
