"""Our hooks and operators beside torch's real kernels, so only on a GPU."""

import tempfile

import pytest
import rtorchptr as rp
import torch
import torch.distributed as dist
from gpu import on_gpu
from torch.utils.checkpoint import checkpoint

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(torch.cuda.device_count() == 0, reason="there is no GPU"),
]


def trained(**options):
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.ReLU(inplace=True)
    model = torch.nn.Sequential(*layers, torch.nn.Dropout(), torch.nn.Linear(16, 1)).cuda()
    optimiser, scaler = torch.optim.Adam(model.parameters(), **options), torch.amp.GradScaler()
    for _ in range(5):
        with torch.autocast("cuda"):
            loss = model(torch.rand(32, 8).pin_memory().cuda(non_blocking=True)).square().mean()
        optimiser.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimiser), scaler.update()
    return model.state_dict()


@on_gpu
def test_training_gives_the_same_bits_beside_a_guard(ext):
    ways = [{"foreach": False}, {"foreach": True}, {"fused": True}]
    stock = [trained(**way) for way in ways]
    with ext.read(torch.ones(1)):
        torch.testing.assert_close([trained(**way) for way in ways], stock, rtol=0, atol=0)


@on_gpu
def test_a_copy_from_the_device_does_not_write_under_a_guard(ext):
    ones = torch.ones(4, device="cuda")
    for host in torch.zeros(8), torch.zeros(8).pin_memory(), rp.cuda.pinned_empty(8).zero_():
        with ext.read(host[:4]):
            host[4:].copy_(ones, non_blocking=True)
            with pytest.raises(RuntimeError, match="borrowed by a ReadGuard"):
                host[2:6].copy_(ones * 2, non_blocking=True)
        torch.cuda.synchronize()
        assert host.tolist() == [0] * 4 + [1] * 4


@on_gpu
def test_nccl_works_on_wrapped_memory_beside_a_guard(ext):
    with tempfile.NamedTemporaryFile() as store, ext.read(torch.ones(1)):
        dist.init_process_group("nccl", f"file://{store.name}", rank=0, world_size=1)
        ones, gathered = rp.wrap(torch.ones(4, device="cuda")), torch.zeros(4, device="cuda")
        dist.all_reduce(ones), dist.all_gather_into_tensor(gathered, ones)
        assert gathered.tolist() == [1] * 4
        dist.destroy_process_group()


@on_gpu
@pytest.mark.parametrize("way", ["eager", "checkpointed", "compiled", "graphs"])
def test_an_operator_gives_what_plain_torch_does(ext, way):
    ops, layer = ext.operators(), torch.nn.Linear(8, 8, device="cuda")

    def model(x, blend):
        with torch.autocast("cuda"):
            product, first = blend(hidden := layer(x).float(), hidden.sin())
            return (layer(product) + first).sum()

    def outcome(run, blend):
        loss = run(x, blend)
        return loss.clone(), [it.clone() for it in torch.autograd.grad(loss, [x, layer.weight])]

    run = {
        "eager": model,
        "checkpointed": lambda *arguments: checkpoint(model, *arguments, use_reentrant=False),
        "compiled": torch.compile(model, fullgraph=True),
        "graphs": torch.compile(model, fullgraph=True, mode="reduce-overhead"),
    }[way]
    for rows in 4, 4, 4, 6:
        x = torch.rand(rows, 8, device="cuda", requires_grad=True)
        expected = outcome(model, lambda a, b: (a * b, a))
        torch.testing.assert_close(outcome(run, ops.blend), expected, rtol=1e-2, atol=1e-2)
