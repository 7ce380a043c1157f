"""Loaders with one worker, over whole epochs: the time includes starting and ending it."""

import io

import numpy as np
import pytest
import rtorchptr as rp
import torch
from PIL import Image
from spdl.pipeline import SharedMemorySegmentPool, iterate_in_subprocess
from turns import race, timed, touch

STOCK = "torch.utils.data"
KINDS = {"rp.shm": rp.shm.DataLoader, STOCK: torch.utils.data.DataLoader}

pytestmark = pytest.mark.usefixtures("one_thread")


def epochs(dataset, batch_size, use):
    """For each loader, what gives the seconds of a batch."""

    def epoch(kind):
        def run():
            for batch in kind(dataset, batch_size=batch_size, num_workers=1):
                use(batch)

        return lambda: timed(run)() * batch_size / len(dataset)

    return {name: epoch(kind) for name, kind in KINDS.items()}


# SPDL closes its segments while the last batch still has one.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_large_batches(note):
    batches, samples = 50, [torch.ones(3, 224, 224) for _ in range(64)]
    out = torch.stack(samples)

    def stacked():
        return (torch.stack(samples, out=out) for _ in range(batches))

    def by_spdl():
        pool = SharedMemorySegmentPool(out.nbytes + 4096, 5)
        for batch in iterate_in_subprocess(stacked, mp_context="fork", arena=pool):
            touch(batch.numpy())
            del batch

    contenders = {
        **epochs(samples * batches, 64, lambda batch: touch(batch.numpy())),
        "SPDL's pool of segments": lambda: timed(by_spdl)() / batches,
        "one copy": lambda: timed(lambda: [touch(it.numpy()) for it in stacked()])() / batches,
    }
    title = "DataLoader, a batch of 64x3x224x224"
    note(race(title, contenders, repeats=1, warm_ups=0, peer="one copy"))


class Photos(torch.utils.data.Dataset):
    def __init__(self):
        blotches = np.random.default_rng(0).integers(0, 256, (28, 28, 3), np.uint8)
        Image.fromarray(blotches).resize((224, 224)).save(file := io.BytesIO(), "JPEG", quality=90)
        self.jpeg = file.getvalue()

    def __len__(self):
        return 64 * 20

    def __getitem__(self, index):
        pixels = torch.from_numpy(np.array(Image.open(io.BytesIO(self.jpeg))))
        return pixels.permute(2, 0, 1).contiguous().float().div_(255), index


def test_jpeg_decoding(note):
    contenders = epochs(Photos(), 64, lambda batch: touch(batch[0].numpy()))
    note(race("DataLoader, 64 JPEGs of 224x224", contenders, repeats=1, warm_ups=0, peer=STOCK))


def test_token_dicts(note):
    names = "input_ids", "attention_mask", "labels"
    rows = [{name: torch.arange(512) for name in names} for _ in range(32)] * 500
    contenders = epochs(rows, 32, lambda batch: [touch(it.numpy()) for it in batch.values()])
    note(
        race("DataLoader, 32 dicts of 3x512 tokens", contenders, repeats=1, warm_ups=0, peer=STOCK)
    )
