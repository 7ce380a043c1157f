"""Random programs of our operators, run in every way, against the same in plain torch."""

import random
import warnings
from types import SimpleNamespace

import pytest
import torch
from support import operators
from torch.utils.checkpoint import checkpoint

pytestmark = [pytest.mark.not_under_memcheck, pytest.mark.filterwarnings("ignore")]


def swap_(a, b):
    kept = a.clone()
    a.copy_(b), b.copy_(kept)


def clip_(x):
    before = x.clone()
    x.clamp_(min=0)
    return [before]


def project(x, weight):
    with torch.autocast("cpu", enabled=False):
        return torch.nn.functional.linear(x, weight)


PLAIN = SimpleNamespace(
    cube=lambda x: x * x * x,
    blend=lambda a, b: (a * b, a.clone()),
    project=project,
    scale_=lambda x, by: x.mul_(by),
    decay_=lambda x, by, plus: x.mul_(by).add_(plus),
    axpy_=lambda a, x, y: y.add_(x.clone(), alpha=a),
    swap_=swap_,
    clip_=clip_,
    check_finite=lambda x: None,
)


class Program:
    """Text of a function of `x`, which needs a gradient, and of `s` and `t`, which it may mutate.

    Each value has a shape, spelt as the views that led to it. One that may be mutated has a root:
    the tensor whose bytes it is over.
    """

    def __init__(self, seed):
        self.random, self.lines = random.Random(seed), []
        self.shapes, self.roots = dict.fromkeys("xst", ("r", "c")), {"s": "s", "t": "t"}
        steps = [self.view, self.copy, self.mutate, self.mutate, self.compute]
        while len(self.lines) < 8:
            self.random.choice(steps)()
        results = ", ".join(self.random.sample(list(self.shapes), 3) + list(self.shapes)[-2:])
        loss = " + ".join(f"{name}.sum()" for name in self.shapes if name not in self.roots)
        body = "".join(f"    {line}\n" for line in self.lines)
        self.text = f"def run(x, s, t):\n{body}    return {loss}, {results}\n"

    def pick(self, names, like=None):
        found = [it for it in names if like is None or self.shapes[it] == self.shapes[like]]
        return self.random.choice(found + found[-2:]) if found else None

    def add(self, expression, shape, root=None):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        self.shapes[name] = shape
        if root:
            self.roots[name] = name if root == "new" else root

    def view(self):
        name = self.pick(self.shapes)
        first, *rest = shape = self.shapes[name]
        views = {"[1:]": (f"{first}-1", *rest)} if len(first) < 4 else {"[:]": shape}
        if rest:
            views |= {".T": shape[::-1], "[:, -1]": (first,), "[-1]": (*rest,), "[1]": (*rest,)}
        view = self.random.choice(list(views))
        self.add(name + view, views[view], self.roots.get(name))

    def copy(self):
        name = self.pick(self.shapes)
        form = self.random.choice(["{}.clone()", "{} + 1", "{}.sin()", "{} * 1"])
        self.add(
            form.format(name if name in self.roots else f"{name}.detach()"),
            self.shapes[name],
            "new",
        )

    def mutate(self):
        a = self.pick(self.roots)
        b = self.pick(self.roots, like=a)
        forms = [
            "ops.scale_({a}, 0.5)",
            "ops.decay_({a}, 0.5, 1.0)",
            "{a}.add_(1)",
            "ops.check_finite({a})",
            "{a}.copy_({b}.clone())",
        ]
        forms += ["ops.axpy_(0.5, {b}, {a})"] * 3 + ["ops.swap_({a}, {b})"] * 3 * (
            self.roots[a] != self.roots[b]
        )
        if self.random.random() < 0.15:
            self.add(f"ops.clip_({a})[0]", self.shapes[a], "new")
        else:
            self.lines.append(self.random.choice(forms).format(a=a, b=b))

    def compute(self):
        a = self.pick([it for it in self.shapes if it not in self.roots])
        b, shape = self.pick(self.shapes, like=a), self.shapes[a]
        # What autograd saves must not be mutated later.
        b += ".clone()" * (b in self.roots)
        forms = {f"ops.cube({a}.sin())": shape, f"sum(ops.blend({a}, {b}))": shape}
        forms |= {f"ops.blend({b}, {a})[0]": shape}
        if len(shape) == 2:
            forms[f"{a}[:, :1] * ops.project({b}.detach(), {b}.detach()).cos()"] = shape[:1] * 2
        form = self.random.choice(list(forms))
        self.add(form, forms[form])

    def function(self, ops):
        names = {"ops": ops}
        exec(compile(self.text, "<program>", "exec"), names)
        return names["run"]


def outcome(function, shape, offset):
    """The values, the gradient and the mutated inputs."""
    x, s, t = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)).unbind()
    x, s, t = x.clone().requires_grad_(), s.clone(), torch.stack([t, t])[offset]
    loss, *values = function(x, s, t)
    values = [it.detach().clone() for it in (loss, *values, s, t)]
    return values, torch.autograd.grad(loss.sum(), x)


def exported(function):
    module = type("Model", (torch.nn.Module,), {"forward": lambda _, x, s, t: function(x, s, t)})()

    def run(x, s, t):
        program = torch.export.export(module, (x.detach().clone(), s.clone(), t.clone()))
        return program.module()(x, s, t)

    return run


def checkpointed(function):
    def run(x, s, t):
        # It runs twice, so it starts from copies.
        inner = lambda x: (*function(x, a := s.clone(), b := t.clone()), a, b)  # noqa: E731
        return checkpoint(inner, x, use_reentrant=False)

    return run


def compiled(backend):
    return lambda function: torch.compile(function, backend=backend, fullgraph=True)


# A shape, and where `t` lies in its storage.
ONE = [((6, 5), 0), ((6, 5), 1)]
TWO = [*ONE, ((8, 7), 1)]
# How to run it, whether plain torch gives the same as it does eagerly, and at which shapes.
WAYS = {
    "eager": (lambda function: function, True, ONE),
    "autocast": (torch.autocast("cpu"), True, ONE),
    "checkpointed": (checkpointed, False, ONE),
    "vmap": (torch.vmap, False, [((2, 6, 5), 1)]),
    "exported": (exported, True, ONE),
    "aot_eager": (compiled("aot_eager"), True, TWO),
    "inductor": (compiled("inductor"), True, TWO),
}


def compare(program, ops, way):
    wrap, is_as_eager, shapes = WAYS[way]
    torch.compiler.reset()
    plain, ours = program.function(PLAIN), wrap(program.function(ops))
    for shape in shapes:
        expected = outcome(plain if is_as_eager else wrap(plain), *shape)
        torch.testing.assert_close(outcome(ours, *shape), expected, rtol=1e-4, atol=1e-4)


def check(seed, ways):
    ops, program = operators(), Program(seed)
    for way in ways:
        try:
            compare(program, ops, way)
        except Exception as error:
            error.add_note(f"{way}, seed {seed}:\n{program.text}")
            try:
                compare(program, PLAIN, way)
            except Exception:
                if way == "eager":
                    raise
                warnings.warn(f"torch fails by itself: {way}, seed {seed}", stacklevel=1)
            else:
                raise error from None


@pytest.mark.parametrize("seed", range(24))
def test_a_program_gives_what_plain_torch_does(seed):
    # Inductor takes most of the time, in its C++ compiler.
    check(seed, [way for way in WAYS if way != "inductor" or seed % 4 == 0])


@pytest.mark.parametrize("seed", [59, 131, 427, 1758])
def test_programs_that_inductor_once_got_wrong(seed):
    check(seed, ["inductor"])


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(24, 2024))
def test_the_same_for_many(seed):
    check(seed, WAYS)
