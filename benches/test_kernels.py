"""The examples' kernels, against eager torch and inductor. The first of each group is ours."""

import copy
import functools

import llm_kernels
import pytest
import ranking_kernels
import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM

WIDTH = 4096
both_dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
each_batch = pytest.mark.parametrize("rows", [1, 4, 16, 64, 512, 4096, 65_536])
three_ways = pytest.mark.contenders("ours", "inductor", "eager")


def apply_token_bitmask_(logits, bitmask):
    bits = bitmask[..., None] >> torch.arange(32, dtype=torch.int32) & 1
    logits.masked_fill_(bits.flatten(1) == 0, -torch.inf)


def rms_norm(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


@functools.lru_cache(1)
def kernels(eager, *_case):
    """Inductor compiles for just one case, so that it has no others' guards to check."""
    torch.compiler.reset()
    ours = getattr(llm_kernels, eager.__name__)
    return {"ours": ours, "inductor": torch.compile(eager, dynamic=False), "eager": eager}


def race_kernel(race, eager, contender, *arguments):
    shape, dtype = tuple(arguments[0].shape), arguments[0].dtype
    kernel = kernels(eager, shape, dtype)[contender]
    kernel(*arguments)
    calls = max(1, 500_000 // arguments[0].numel())
    case = f"{shape} {dtype}"
    race("kernel(*given)", calls, label=contender, case=case, kernel=kernel, given=arguments)


def width_for(rows, usual):
    """The largest batches are narrower, so that a turn stays short."""
    return min(usual, 2**24 // rows)


@both_dtypes
@each_batch
@three_ways
def test_the_bitmask(race, contender, rows, dtype):
    logits = torch.ones(rows, width_for(rows, 128_000), dtype=dtype)
    bitmask = torch.randint(-(2**31), 2**31, (rows, logits.shape[1] // 32), dtype=torch.int32)
    race_kernel(race, apply_token_bitmask_, contender, logits, bitmask)


@both_dtypes
@each_batch
@three_ways
def test_RMSNorm(race, contender, rows, dtype):
    x = torch.ones(rows, width_for(rows, WIDTH), dtype=dtype)
    race_kernel(race, rms_norm, contender, x, x[0].clone(), 1e-5)


@both_dtypes
@three_ways
def test_RMSNorm_forward_and_backward(race, contender, dtype):
    inputs = [torch.rand(it, dtype=dtype, requires_grad=True) for it in ((4096, WIDTH), WIDTH)]
    kernel, grad = kernels(rms_norm, "training", dtype)[contender], torch.ones_like(inputs[0])

    def step():
        torch.autograd.grad(kernel(*inputs, 1e-5), inputs, grad)

    race("step()", 1, label=contender, case=dtype, step=step)


@functools.cache
def llamas():
    config = LlamaConfig(
        vocab_size=4096,
        hidden_size=256,
        intermediate_size=768,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    ours = copy.deepcopy(stock := LlamaForCausalLM(config).eval())
    for norm in ours.modules():
        if type(norm).__name__ == "LlamaRMSNorm":
            norm.forward = functools.partial(
                llm_kernels.rms_norm, weight=norm.weight, eps=norm.variance_epsilon
            )
    return {"ours": ours, "eager": stock}


@pytest.mark.parametrize("batch", [1, 16])
@pytest.mark.contenders("ours", "eager")
def test_16_decode_steps(race, contender, batch):
    model, tokens = llamas()[contender], torch.ones(batch, 1, dtype=torch.int64)

    @torch.inference_mode()
    def decode():
        cache = DynamicCache()
        for _ in range(16):
            model(tokens, past_key_values=cache)

    race("decode()", 1, label=contender, case=f"batch {batch}", decode=decode)


@pytest.mark.contenders("ours", "eager")
def test_late_interaction(race, contender):
    lengths = torch.randint(20, 180, (2000,), generator=torch.Generator().manual_seed(0))
    query, tokens = torch.rand(32, 128), torch.rand(int(lengths.sum()), 128)

    def eager(query, tokens, lengths):
        return torch.segment_reduce(tokens @ query.T, "max", lengths=lengths).sum(1)

    score = {"ours": ranking_kernels.max_sim, "eager": eager}[contender]
    race("score(*given)", 1, label=contender, score=score, given=(query, tokens, lengths))
