"""Hostile arguments for each of ATen's overloads that a safe call allows. None may crash or hang."""

import contextlib
import ctypes
import mmap
import os
import random
import resource
import signal
import warnings
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from support import run_python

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
    1 << 20,
    1000,
    -1000,
]
FLOATS = [0.0, 0.1, 0.5, 1.0, 2.0, -1.0, 1e30, float("inf"), float("nan")]
DTYPES = [torch.float32] * 6 + [torch.int64] * 2 + [torch.float64, torch.bfloat16, torch.complex64]
DTYPES += [torch.int32, torch.int8, torch.uint8, torch.bool]
WORDS = (  # noqa: SIM905
    "none mean sum prod amax add multiply trunc floor tanh constant reflect replicate circular same "
    "valid L U reduced complete r fro nuc linear nearest left right ij xy ortho gelsd ij,jk->ik ii ..."
).split()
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
            return tensor
        self.used = (self.used + 1) % self.SLOTS
        offset = (2 * self.used + 1) * self.SIZE + at_end * (self.SIZE - tensor.nbytes)
        return rp.wrap(self.pages, dtype=tensor.dtype, shape=tensor.shape, offset=offset).copy_(
            tensor
        )


class Arguments:
    """Mostly what could be valid, so that a call gets past its first checks, with a few wild values."""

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


def overload(name):
    packet, _, which = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), which, None)


def work(ext, names, calls, progress):
    """Runs in a child, and says in `progress` where it is, and how many calls have succeeded."""
    fenced = Fenced()
    for place in range(progress[0], len(names)):
        name = names[place]
        op, schema = ext.Operator(f"aten::{name}"), overload(name)._schema
        for call in range(calls):
            progress[0], progress[1] = place, call
            arguments = Arguments(f"{name} {call}", fenced).of(schema)
            signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
            with contextlib.suppress(Exception):
                op(**arguments)
                progress[2] += 1


def fuzz(ext, calls, part=slice(None)):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    names = [name for name in allowed()[part] if overload(name)]
    progress, faults = memoryview(mmap.mmap(-1, 24)).cast("q"), []
    while progress[0] < len(names):
        if not (child := os.fork()):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2), os.dup2(2, 1)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            # So that a large size is refused, and is not taken for a hang.
            size = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
            resource.setrlimit(resource.RLIMIT_AS, (size + (1 << 30),) * 2)
            rp.memory.set_limit("1MiB")
            work(ext, names, calls, progress)
            os._exit(0)
        if not (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
            break
        name, call = names[progress[0]], progress[1]
        arguments = Arguments(f"{name} {call}", Fenced()).of(overload(name)._schema)
        how = signal.Signals(-code).name if code < 0 else f"exit {code}"
        faults.append(f"{name}: {how} in call {call}, {brief(arguments)}")
        progress[0] += 1
    assert not faults, "\n" + "\n".join(faults)
    assert progress[2] > len(names) * calls / 5, "most calls were refused at once"
    print(f"{len(names)} overloads, {len(names) * calls} calls, {progress[2]} of which succeeded")


def brief(value):
    if isinstance(value, torch.Tensor):
        return f"{str(value.dtype)[6:]}{list(value.shape)}{sorted(set(map(str, value.flatten().tolist())))[:3]}"
    if isinstance(value, dict):
        return ", ".join(f"{name}={brief(it)}" for name, it in value.items())
    return f"[{', '.join(map(brief, value))}]" if isinstance(value, list) else repr(value)


def run_fuzz(*arguments):
    code = f"import ext_harness, test_calls_fuzz as it; it.fuzz(ext_harness, *{arguments})"
    print(run_python(code).stdout)


@pytest.mark.not_under_memcheck
def test_no_allowed_overload_crashes_or_hangs():
    run_fuzz(10)


@pytest.mark.soak
@pytest.mark.parametrize("part", range(16))
def test_the_same_for_many_calls(part):
    run_fuzz(1000, slice(part, None, 16))
