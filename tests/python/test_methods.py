"""Each typed method of a tensor, against the same call in Python."""

import pytest
import torch
from torch.nn import functional as F

generator = torch.Generator().manual_seed(0)
X, Y, W = (torch.randn(3, 4, generator=generator) for _ in range(3))
POSITIVE, MASK, INTS = X.abs() + 1, X > 0, torch.arange(12).view(3, 4)
INDEX, COLUMNS = torch.tensor([2, 0, 1]), INTS % 3
IMAGE, BATCH = torch.randn(2, 4, 6, 6, generator=generator), torch.stack([X, Y])
CPU = torch.device("cpu")

# The arguments of the calls of each, the receiver first. Python takes the same, unless it is below.
CASES = {
    "add sub rsub mul div floor_divide remainder pow eq ne lt le gt ge clamp_min clamp_max"
    " add_ sub_ mul_ div_": [(POSITIVE, Y), (POSITIVE, 2), (POSITIVE, 1.5)],
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift": [
        (INTS, COLUMNS),
        (INTS, 2),
    ],
    "maximum minimum equal mse_loss copy_": [(X, Y), (X, X)],
    "neg abs sign square exp expm1 sin cos tanh erf floor ceil round sum mean prod argmax argmin"
    " amax amin norm t detach copy relu gelu gelu_tanh silu sigmoid softplus zero_ zeros_like"
    " ones_like rand_like randn_like double half bfloat16 long int bool cpu": [(X * 3,)],
    "reciprocal sqrt rsqrt log log1p log2": [(POSITIVE,)],
    "isnan isinf isfinite": [(torch.tensor([1, torch.nan, torch.inf]),)],
    "all any logical_not bitwise_not nonzero float": [(MASK,)],
    "contiguous": [(X.T,)],
    "logical_and logical_or": [(MASK, Y > 0)],
    "clip clamp_": [(X, -0.5, 0.25), (INTS, 2, 5)],
    "lerp": [(X, Y, W), (X, Y, 0.25)],
    "addcmul": [(X, Y, W)],
    "nan_to_num leaky_relu": [(X.log().where(MASK, X), 0.25), (X.log(), 0.25)],
    "allclose": [(X, X + 0.1, 0.0, 0.2), (X, X + 0.1, 0.2, 0.0)],
    "where": [(X, MASK, Y), (X, MASK, 2.5)],
    "sum_dim mean_dim amax_dim amin_dim logsumexp": [(X, -1, False), (BATCH, [0, 2], True)],
    "all_dim any_dim": [(MASK, 1, False), (MASK, [0], True)],
    "prod_dim argmax_dim argmin_dim max_dim min_dim sort argsort": [(X, 0, True), (X, -1, False)],
    "var_dim std_dim": [(X, 1, True, False), (X, [0], False, True)],
    "norm_dim": [(X, 1, -1, True)],
    "cumsum cumprod unsqueeze unbind softmax log_softmax tril triu": [(X, 0), (X, -1)],
    "squeeze": [(X[None, :, None], 2)],
    "topk chunk select": [(X, 1, 1)],
    "searchsorted": [(X.sort().values, Y)],
    "multinomial": [(POSITIVE, 6, True), (POSITIVE, 4, False)],
    "matmul mm": [(X, Y.T)],
    "bmm": [(BATCH, BATCH.mT)],
    "addmm": [(W[:, :3], X, Y.T)],
    "baddbmm": [(BATCH[..., :3], BATCH, BATCH.mT)],
    "dot outer": [(X[0], Y[0])],
    "cdist": [(X, Y, 1.0)],
    "cosine_similarity": [(X, Y, 0)],
    "view reshape": [(X, -1), (X, [2, -1])],
    "view_as": [(X, Y.T)],
    "expand_as": [(X, BATCH)],
    "type_as": [(X, INTS)],
    "flatten transpose movedim": [(IMAGE, 1, 3)],
    "unflatten": [(X, 1, [2, -1])],
    "permute flip": [(BATCH, [2, 0, 1])],
    "expand repeat new_zeros new_ones": [(X[:1].double(), [2, 5, 4])],
    "narrow unfold": [(X, 1, 2, 1)],
    "slice": [(X, 1, 1, None, 2), (X, 0, None, -1, 1)],
    "diagonal": [(BATCH, 1, 1, 2)],
    "split": [(X, 3, 1), (X, [1, 3], 1)],
    "to": [(X, torch.int8), (X, torch.device("meta"))],
    "repeat_interleave": [(X, 2, 1), (X, INDEX, 0)],
    "roll": [(X, 1, 1), (X, [1, 2], [0, 1])],
    "pad new_full": [(X, [1, 2], 0.5)],
    "index": [(X, [INDEX, INDEX])],
    "index_put index_put_": [(X, [INDEX], Y, True), (X, [INDEX], Y, False)],
    "index_select": [(X, 1, INDEX)],
    "gather": [(X, 0, COLUMNS)],
    "index_add index_add_ index_copy_": [(X, 0, INDEX, Y)],
    "scatter scatter_": [(X, 1, COLUMNS[:, :2], Y), (X, 1, COLUMNS[:, :2], 7)],
    "scatter_add": [(X, 1, COLUMNS, Y)],
    "masked_fill masked_fill_": [(X, MASK, -torch.inf), (X, MASK, torch.tensor(2.0))],
    "masked_select": [(X, MASK)],
    "one_hot full_like": [(INDEX, 5)],
    "fill_": [(X, 3), (X, torch.tensor(2.0))],
    "dropout": [(X, 0.5, True), (X, 0.5, False)],
    "linear": [(X, W, None), (X, W, Y[:, 0])],
    "embedding": [(INDEX, W)],
    "layer_norm": [(X, 4, W[0], Y[0], 0.1), (X, [3, 4], None, None, 0.1)],
    "rms_norm": [(X, [4], W[0], 0.1)],
    "group_norm": [(IMAGE, 2, W[0], Y[0], 0.1)],
    "conv1d": [(IMAGE[:, :, 0], IMAGE[1, :, :2, :2], W[0], 2, 1, 3, 2)],
    "conv2d": [(IMAGE, IMAGE[..., :2, :2], None, [2, 1], 1, 3, 1)],
    "max_pool2d avg_pool2d": [(IMAGE, 3, [2, 1], 1)],
    "adaptive_avg_pool2d": [(IMAGE, 2), (IMAGE, [2, 3])],
    "scaled_dot_product_attention": [(X, Y, W, None, 0.0, True), (X, Y, W, X[:, :3], 0.0, False)],
    "cross_entropy": [(X, INDEX)],
    "cat stack": [([X, Y], 1)],
    "einsum": [("ij,kj->ki", [X, Y])],
    "arange eye": [(torch.int16, 3, CPU)],
    "ones rand randn": [(torch.float64, [2, 3], CPU)],
    "full": [(torch.int8, [2], 3, CPU)],
}
CASES = {name: cases for names, cases in CASES.items() for name in names.split()}


def factory(name):
    return lambda dtype, *rest: getattr(torch, name)(*rest[:-1], dtype=dtype, device=rest[-1])


IN_PYTHON = {
    "copy": torch.clone,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "slice": lambda x, dim, *ends: x[(slice(None),) * dim + (slice(*ends),)],
    "index": lambda x, indices: x[tuple(indices)],
    "pad": lambda x, pad, value: F.pad(x, pad, value=value),
    "layer_norm": lambda x, shape, *rest: F.layer_norm(x, torch.empty(shape).shape, *rest),
    **{name: factory(name) for name in ("arange", "eye", "ones", "rand", "randn", "full")},
}


def in_python(name):
    name = name.removesuffix("_dim")
    homes = (torch.Tensor, F, torch)
    return IN_PYTHON.get(name) or next(getattr(it, name) for it in homes if hasattr(it, name))


def test_each_method_has_a_case(ext):
    assert sorted(ext.method_names()) == sorted(CASES) and len(CASES) > 150


@pytest.mark.parametrize("name", CASES)
def test_a_method_does_as_in_python(ext, name):
    for first, *rest in CASES[name]:
        outcomes = []
        for call in (lambda *all: ext.method(name, *all), in_python(name)):
            torch.manual_seed(0)
            own = first.clone() if isinstance(first, torch.Tensor) else first
            result = call(own, *rest)
            result = list(result) if isinstance(result, tuple) else result
            outcomes.append((result, own if isinstance(own, torch.Tensor) else None))
        torch.testing.assert_close(*outcomes, rtol=0, atol=0, equal_nan=True, check_stride=True)


def test_arithmetic_has_operators_and_a_gradient(ext):
    x = X.clone().requires_grad_()
    both, total = ext.arithmetic(x, Y)
    z = (((x + Y) * 2 - 0.5) / Y)[..., None]
    assert both.equal(torch.cat([z, z], 2)) and total == z.sum().item()
    torch.testing.assert_close(torch.autograd.grad(both.sum(), x)[0], 4 / Y)


def test_a_write_to_a_plain_tensor_is_noticed_by_autograd(ext):
    plain = X.clone()
    loss = (Y.clone().requires_grad_() * plain).sum()
    ext.method("zero_", ext.method("select", plain, 0, 1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_view_can_be_made_under_a_writer_and_a_copy_cannot(ext):
    x = X.clone()
    guard = ext.write(x[0])
    assert ext.method("select", x, 0, 1).equal(X[1])
    with pytest.raises(BufferError, match="already borrowed"):
        ext.method("reshape", x.T, -1)
    del guard


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("aten::sofmax", 'Did you mean "aten::softmax"'),
        ("matmul", 'Did you mean "aten::matmul"'),
        ("atn::linear", 'Did you mean "aten::linear"'),
        ("aten::add.tensor", "overloads are Tensor, "),
        ("mine::nothing_like_it", "after importing the library"),
    ],
)
def test_a_misspelt_name_gets_the_nearest(ext, name, advice):
    with pytest.raises(ValueError, match=advice):
        ext.Operator(name)
