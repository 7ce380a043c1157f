"""`patch_dataloader` under frameworks that make their own loaders."""

import importlib.util

import pytest
import rtorchptr as rp
import torch
from shm_support import arena_of
from support import isolated

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("accelerate"), reason="needs accelerate"
)


@isolated
def test_accelerate_keeps_the_gain():
    from accelerate import Accelerator

    rows = torch.arange(12.0).reshape(6, 2)
    loader = Accelerator(cpu=True).prepare(rp.shm.DataLoader(rows, 2, num_workers=1))
    assert not any(map(arena_of, loader))
    with rp.shm.patch_dataloader():
        batches = list(loader)
    assert torch.equal(torch.cat(batches), rows) and all(map(arena_of, batches))


@isolated
def test_transformers_trainer_learns_the_same_through_the_arena():
    from tempfile import TemporaryDirectory

    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            arenas.append(arena_of(x))
            return {"loss": (super().forward(x).squeeze() - labels).square().mean()}

    def train():
        torch.manual_seed(0)
        rows = [{"x": torch.rand(4), "labels": torch.rand(())} for _ in range(16)]
        with TemporaryDirectory() as folder:
            arguments = TrainingArguments(
                folder, use_cpu=True, num_train_epochs=2, dataloader_num_workers=1, report_to=[]
            )
            trainer = Trainer(Model(4, 1), arguments, train_dataset=rows)
            trainer.train()
        return trainer.model.weight

    arenas = []
    stock = train()
    with rp.shm.patch_dataloader():
        assert torch.equal(train(), stock)
    assert list(map(bool, arenas)) == [False] * 4 + [True] * 4
