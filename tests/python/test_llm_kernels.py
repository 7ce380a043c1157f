"""The kernels of `examples/llm-kernels`, alone and in a model."""

import copy
import importlib

import pytest
import torch
from torch import nn
from torch.nn import functional as F

pytestmark = [pytest.mark.cargo, pytest.mark.not_under_memcheck]
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


@pytest.fixture(autouse=True)
def llm():
    importlib.import_module("llm_kernels")
    torch.manual_seed(0)
    yield torch.ops.llm
    torch.compiler.reset()


@both_dtypes
@pytest.mark.parametrize("vocabulary", [0, 5, 64, 1000])
def test_the_bitmask_forbids_the_tokens_whose_bits_are_clear(llm, dtype, vocabulary):
    padded = torch.randn(3, vocabulary + 7).to(dtype)
    bitmask = torch.randint(-(2**31), 2**31, (3, -(-vocabulary // 32)), dtype=torch.int32)
    token, expected = torch.arange(vocabulary), padded.clone()
    expected[:, token] = expected[:, token].where(
        bitmask[:, token // 32] >> token % 32 & 1 == 1, -torch.inf
    )
    llm.apply_token_bitmask_(padded[:, :vocabulary], bitmask)
    assert torch.equal(padded, expected)


@both_dtypes
@pytest.mark.parametrize("shape", [(5,), (0, 8), (3, 70, 100)])
def test_rms_norm_and_its_gradients_are_torchs(llm, dtype, shape):
    inputs = [torch.randn(size).to(dtype).requires_grad_() for size in (shape, shape[-1])]
    grad = torch.randn(shape).to(dtype)
    ours = llm.rms_norm(*inputs, 1e-5)
    exact = F.rms_norm(inputs[0].double(), shape[-1:], inputs[1].double(), 1e-5).to(dtype)
    torch.testing.assert_close(*[(y, torch.autograd.grad(y, inputs, grad)) for y in (ours, exact)])


def test_opcheck_and_gradcheck_pass(llm):
    x, weight = torch.randn(3, 40, requires_grad=True), torch.randn(40, requires_grad=True)
    torch.library.opcheck(llm.rms_norm.default, (x, weight, 1e-5))
    bitmask = torch.tensor([[5, -1]] * 3, dtype=torch.int32)
    torch.library.opcheck(llm.apply_token_bitmask_.default, (x.detach(), bitmask))
    # The kernels compute in f32.
    inputs = x.double(), weight.double(), 1e-5
    assert torch.autograd.gradcheck(llm.rms_norm, inputs, eps=1e-2, atol=1e-3)


def test_shapes_that_do_not_fit_are_errors(llm):
    with pytest.raises(ValueError, match=r"\[2, 1\], not \[2, 2\]"):
        llm.apply_token_bitmask_(torch.ones(2, 33), torch.ones(2, 1, dtype=torch.int32))
    with pytest.raises(ValueError, match=r"a weight of \[3\] cannot scale rows of \[3, 4\]"):
        llm.rms_norm(torch.ones(3, 4), torch.ones(3), 1e-5)


class RustNorm(nn.RMSNorm):
    def forward(self, x):
        return torch.ops.llm.rms_norm(x, self.weight, self.eps)


class Transformer(nn.Module):
    def __init__(self, vocabulary=50, width=32):
        super().__init__()
        self.embed, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary)
        self.qkv, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 64), nn.GELU(), nn.Linear(64, width))
        self.norms = nn.ModuleList(nn.RMSNorm(width, 1e-5) for _ in range(3))

    def forward(self, tokens):
        x = self.embed(tokens[:, :-1])
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        x = x + self.mlp(self.norms[1](x))
        return F.cross_entropy(self.head(self.norms[2](x)).flatten(0, 1), tokens[:, 1:].flatten())


def train(model, batches):
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
    for tokens in batches:
        optimiser.zero_grad()
        (loss := model(tokens)).backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def test_a_compiled_transformer_trains_to_the_same_losses():
    batches = [(torch.randint(50, (8, 1)) + torch.arange(10 + at % 5)) % 50 for at in range(30)]
    ours = copy.deepcopy(stock := Transformer())
    ours.norms = nn.ModuleList(RustNorm(32, 1e-5) for _ in range(3))
    losses = train(torch.compile(ours, fullgraph=True, dynamic=True), batches)
    assert losses == pytest.approx(train(stock, batches), rel=1e-3) and losses[-1] < losses[0] / 4


def test_the_kernels_work_in_a_forked_worker(llm):
    def normalise(rows):
        return llm.rms_norm(torch.stack(rows), torch.ones(4), 0).tolist()

    rows = list(torch.full((2, 4), 2.0))
    loader = torch.utils.data.DataLoader(
        rows, 2, num_workers=1, collate_fn=normalise, multiprocessing_context="fork", timeout=60
    )
    assert [normalise(rows)] == list(loader) == [[[1] * 4] * 2]
