"""The options of `#[op]`, its kinds of argument, and torch's threads."""

import functools
import importlib
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import isolated, signatures
from torch._dynamo.testing import CompileCounter
from torch.fx.experimental.proxy_tensor import make_fx

slow = pytest.mark.not_under_memcheck


@pytest.fixture
def ops():
    yield signatures()
    torch.compiler.reset()


def exported(function, *arguments):
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, *all: function(*all)})
    return torch.export.export(module(), arguments)


@isolated
def test_both_crates_give_python_the_defaults_the_docs_and_the_names(ext):
    ops = ext.signatures()
    assert ops.scaled is torch.ops.signed.scaled
    assert ops.scaled.__doc__ == ops.scaled.default.__doc__
    assert ops.scaled.__doc__ == "Multiplies `x`.\n\n    scaled(x, by=2)"
    assert ops.scaled.default._schema.arguments[1].default_value == 0.1
    assert ops.defaults(e=1) == '7 -inf a, "b" é [1, -2] 1 Some(true) bfloat16 None cpu'
    given = ops.defaults(1, c="", e=0, d=[], f=None, g=torch.int8, h=torch.ones(2), i="meta")
    assert given == "1 -inf  [] 0 None int8 Some(2) meta"
    with pytest.raises(RuntimeError, match="missing value for argument 'e'"):
        ops.defaults()
    with pytest.raises(RuntimeError, match="1 positional"):
        ops.scaled(torch.ones(1), 2)


@slow
def test_keywords_and_defaults_hold_compiled_exported_and_under_vmap(ops):
    def step(x, times):
        x = ops.scaled(x) + ops.scaled(x, by=3)
        ops.shift_(x)
        ops.shift_(x, 2, times=times)
        ops.shift_(x, most=8.0)
        return x

    x, times = torch.arange(6.0).view(3, 2), torch.full((3, 1), 0.5)
    expected = (x * 3.1 + 3).clamp(max=8)
    program = exported(step, x, times)
    for run in (
        step,
        torch.compile(step, fullgraph=True),
        torch.vmap(step),
        program.module(),
        program.run_decompositions().module(),
    ):
        with torch._dynamo.config.patch(capture_scalar_outputs=True):
            torch.testing.assert_close(run(x, times), expected)


@slow
@pytest.mark.parametrize("name", ["shift_", "drain_", "halve_"])
def test_a_mutation_stays_though_the_number_that_it_gives_is_not_used(ops, name):
    def step(x):
        getattr(ops, name)(y := x + 1)
        return y

    x = torch.tensor([1, torch.nan])
    runs = [torch.compile(step)]
    # A float or a bool breaks the graph.
    if name == "shift_":
        program = exported(step, x)
        runs += [
            torch.compile(step, fullgraph=True),
            program.module(),
            program.run_decompositions().module(),
        ]
    for run in runs:
        torch.testing.assert_close(run(x), step(x), equal_nan=True)
        torch.compiler.reset()


@slow
def test_a_composite_operator_may_ask_for_symbolic_sizes(ops):
    compiled = torch.compile(
        lambda x: ops.as_matrix(x), fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for x in (torch.rand(2, 3, 4), torch.rand(5, 2, 2)):
        assert compiled(x).equal(-x.flatten(1))


def test_a_composite_operator_reaches_elements_only_through_another(ops):
    x = torch.ones(2, requires_grad=True)
    for how in ("guard", "copy"):
        with pytest.raises(ValueError, match="composite operator cannot read"):
            ops.peek(x, how)
    assert torch.autograd.grad(ops.peek(x, "operator").sum(), x)[0].tolist() == [2, 2]


@slow
def test_a_composite_operator_reads_a_copy_of_what_it_writes(ops):
    def step(x):
        ops.accumulate_(x[1:], x[:-1])
        return x

    for run in (step, torch.compile(step, fullgraph=True, dynamic=True, backend="aot_eager")):
        assert run(torch.arange(5.0)).tolist() == [0, 1, 3, 5, 7]


@slow
def test_the_checks_in_front_of_attention_fix_no_size(ops):
    counter = CompileCounter()
    compiled = torch.compile(lambda x: ops.attend_causally(x), dynamic=True, backend=counter)
    for x in (torch.rand(2, 3, length, 8) for length in (4, 5, 6)):
        assert compiled(x).equal(ops.attend_causally(x))
    assert counter.frame_count == 1


@isolated
def test_each_build_has_its_own_key_in_the_compilers_cache_on_every_thread(ext):
    config = importlib.import_module("torch.compiler.config")
    ext.signatures()
    library = next(it for it in Path(ext.__file__).parent.glob("*harness*.so"))
    with ThreadPoolExecutor(1) as pool:
        tags = config.cache_key_tag, pool.submit(lambda: config.cache_key_tag).result()
    assert tags == (f"|{zlib.crc32(library.read_bytes()):x}",) * 2


@isolated
def test_a_parallel_sum_is_the_same_each_time(ext):
    torch.set_num_threads(3)
    for x in (torch.randn(size) for size in (100, 20_000, 200_000)):
        assert len({ext.parallel_sum(x) for _ in range(100)}) == 1


def attend(queries, keys, heads=2):
    queries, keys = (it.unflatten(-1, (heads, -1)).transpose(-2, -3) for it in (queries, keys))
    return (queries @ keys.mT / keys.size(-1) ** 0.5).softmax(-1)


@slow
def test_torch_sees_through_a_composite_operator(ops):
    inputs = [torch.randn(3, 8, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert ops.attend(*inputs, heads=4).equal(attend(*inputs, 4))
    assert torch.autograd.gradcheck(ops.attend, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(ops.attend, inputs)
    assert set(torch.library.opcheck(ops.attend.default, inputs).values()) == {"SUCCESS"}
    batch = torch.randn(5, 3, 8)
    torch.testing.assert_close(torch.vmap(ops.attend)(batch, batch), attend(batch, batch))
    assert ops.attend(batch.to("meta"), batch.to("meta")).shape == (5, 2, 3, 3)
    with torch.autocast("cpu"):
        assert ops.attend(batch, batch).equal(attend(batch, batch))
    with torch.inference_mode():
        assert ops.attend(batch, batch).equal(attend(batch, batch))
    assert "signed" not in make_fx(lambda x: ops.attend(x, x))(batch).code
    program = exported(ops.attend, batch, batch + 1)
    torch.testing.assert_close(program.module()(batch, batch * 2), attend(batch, batch * 2))


@slow
def test_one_graph_of_a_composite_operator_serves_each_size_that_it_does_not_ask_for(ops):
    def step(x):
        ops.double_(y := x + 1)
        return ops.attend(y, x)

    counter = CompileCounter()
    runs = [
        torch.compile(step, fullgraph=True, dynamic=True, backend=it)
        for it in (counter, "inductor")
    ]
    for rows in (3, 5, 7):
        x = torch.randn(rows, 8, requires_grad=True)
        results = [attend((x + 1) * 2, x), *(run(x) for run in runs)]
        found = [(y, torch.autograd.grad(y[0, 0, 0], x)) for y in results]
        torch.testing.assert_close(found[1:], found[:1] * 2)
    assert counter.frame_count == 1


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_composite_operator_gives_no_view_of_its_argument(ops, mode):
    with mode():
        for result in ops.unchanged(x := torch.zeros(2, 2)):
            result += 1
    assert x.sum() == 0


@slow
def test_autocast_gives_the_kernel_its_dtype_and_keeps_the_gradient(ops):
    layer = torch.nn.Linear(4, 4)

    def step(x):
        with torch.autocast("cpu"):
            return ops.scaled(layer(x), by=2)

    for run in (step, torch.compile(step, fullgraph=True, backend="aot_eager")):
        y = run(torch.ones(3, 4))
        assert y.dtype == torch.float32
        assert torch.autograd.grad(y.sum(), layer.bias)[0].tolist() == [6] * 4
    with pytest.raises(TypeError, match="bfloat16, not float32"):
        ops.scaled(torch.ones(1, dtype=torch.bfloat16))


@slow
@pytest.mark.parametrize("fullgraph", [True, False])
def test_a_size_may_depend_on_the_data(ops, fullgraph):
    def step(x):
        twice, once = ops.positive(x + 1)
        return (torch.cat([once, once]) + twice).sum(), once

    compiled = torch.compile(step, fullgraph=fullgraph)
    for values in ([1, -5, 2], [-3, -2, -4], [0, -1, -1], [4, 5, 6]):
        x = torch.tensor(values, dtype=torch.float32)
        torch.testing.assert_close(compiled(x), step(x))
    torch.testing.assert_close(exported(step, x).module()(x - 6), step(x - 6))
    assert set(torch.library.opcheck(ops.positive.default, (x,)).values()) == {"SUCCESS"}


def test_an_unknown_size_is_checked(ops):
    with pytest.raises(RuntimeError, match=r"returned Float\[3\], where .* says Float\[6\]"):
        ops.unknown_twice(torch.ones(3))
    with pytest.raises(RuntimeError, match="the whole size of one dimension"):
        ops.twice_positive(torch.ones(3))
    with pytest.raises(NotImplementedError, match="depends on the data"):
        ops.positive(torch.ones(3, device="meta"))


def test_an_option_may_hold_a_reference(ops):
    x, weight = torch.tensor([1.0, -2]), torch.eye(2)
    assert ops.dense(x, weight).equal(x) and ops.dense(x, weight, x, "relu").tolist() == [2, 0]


def test_an_array_has_its_length(ops):
    assert (
        ops.window([1, 2]).tolist() == [[1, 1]] and ops.window(2, [3, 2]).tolist() == [[6] * 2] * 2
    )
    for arguments in ([[1, 2, 3]], [[1, 2], [1.0]]):
        with pytest.raises(ValueError, match="expected 2 items"):
            ops.window(*arguments)


@pytest.mark.parametrize(
    "dtype",
    [
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
    ],
)
def test_one_kernel_serves_each_number_and_a_scalar_stays_exact(ops, dtype):
    x = torch.zeros(2, dtype=getattr(torch, dtype))
    for value in (True, 3, 2.75, *([2**62 + 1] if "64" in dtype else [])):
        ops.fill_(x, value)
        assert x.tolist() == torch.full_like(x, value).tolist()


def test_a_scalar_that_does_not_fit_is_refused(ops):
    for value in (256, -1, float("nan"), 1j):
        with pytest.raises(ValueError, match="cannot be converted to uint8"):
            ops.fill_(torch.zeros(1, dtype=torch.uint8), value)
    with pytest.raises(ValueError, match="float32 without overflow"):
        ops.fill_(torch.zeros(1), 1e300)
    with pytest.raises(TypeError, match="integers or floating point numbers, not bool"):
        ops.fill_(torch.zeros(1, dtype=torch.bool), 1)


@pytest.mark.parametrize("step", [1, 2])
def test_bools_go_in_and_out_and_an_odd_byte_never_becomes_one(ops, step):
    x, among = torch.arange(4.0), torch.tensor([True, True, False, True])
    assert ops.above(x[::step], -1 if step > 1 else 0, among[::step]).tolist() == (
        [True, False] if step > 1 else [False, True, False, True]
    )
    odd = torch.tensor([7, 9, 0, 0], dtype=torch.uint8)
    with pytest.raises(ValueError, match="neither 0 nor 1"):
        ops.above(x[::step], 0, odd.view(torch.bool)[::step])
    ops.invert_(odd.view(torch.bool)[::step])
    assert odd.tolist() == ([0, 9, 1, 0] if step > 1 else [0, 0, 1, 1])
    with pytest.raises(TypeError, match="uint8, not bool"):
        ops.invert_(odd)


def test_contiguous_takes_any_strides_and_a_huge_copy_is_an_error(ops):
    x = torch.arange(24.0).view(2, 3, 4)
    for view in (x, x.permute(2, 0, 1), x[:, 1:, ::2], x[0, 0].expand(5, 4), x[:0].mT, x[0, 0, 1]):
        assert ops.scaled(view, by=2).equal(view * 2)
    with pytest.raises(torch.OutOfMemoryError):
        ops.scaled(torch.ones(1).expand(2**60))


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (5, 3), (3000, 1500)])
def test_rows_start_as_zeros_and_are_filled_in_their_order(ops, shape):
    expected = torch.zeros(shape, dtype=torch.int64)
    expected[:, ::2] = torch.arange(shape[0])[:, None]
    assert ops.iota(*shape).equal(expected)


def test_too_many_rows_are_an_error(ops):
    with pytest.raises(torch.OutOfMemoryError):
        ops.iota(2**40, 2**40)


def test_threads_write_their_own_rows_of_one_argument(ops):
    mask = torch.zeros(32, 100, dtype=torch.int32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(functools.partial(ops.fill_own_row_, mask), range(32)))
    assert mask.equal(torch.arange(32, dtype=torch.int32)[:, None].expand(-1, 100))


@isolated
def test_each_item_runs_once_on_any_number_of_threads(ext):
    @given(st.integers(0, 70), st.integers(1, 5), st.sampled_from([0, 3, 15]), st.integers(1, 9))
    def check(items, threads, micros, least):
        torch.set_num_threads(threads)
        done, used = ext.spread(items, micros, least=least)
        assert done == list(range(items)) and used <= min(threads, max(items // least, 1))

    check()


@isolated
def test_long_work_runs_on_torchs_own_threads_and_a_panic_comes_back(ext):
    torch.set_num_threads(3)
    torch.ones(1_000_000).neg_()
    before = set(os.listdir("/proc/self/task"))
    assert ext.spread(20, 50, meet=3)[1] == 3
    assert set(os.listdir("/proc/self/task")) == before
    with pytest.raises(BaseException, match="the item is upset"):
        ext.spread(20, 50, panic_at=19)
    assert ext.spread(20, 50, meet=3)[1] == 3


@isolated
def test_a_forked_child_has_threads_though_its_parent_used_torchs(ext):
    torch.set_num_threads(2)
    assert ext.spread(20, 50, meet=2)[1] == 2
    if (child := os.fork()) == 0:
        os._exit(ext.spread(20, 50, meet=2)[1])
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
