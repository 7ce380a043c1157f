"""Loaders with one worker, over whole epochs: the time includes starting and ending it."""

import pickle
import random

import datasets
import numpy as np
import pytest
import rtorchptr as rp
import torch
from PIL import Image, ImageEnhance, ImageOps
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
    """A folder of JPEGs, each cropped, flipped, jittered and normalised at random."""

    def __init__(self, folder):
        self.paths = [folder / f"{it}.jpg" for it in range(64)] * 4
        for seed, path in enumerate(self.paths[:64]):
            blotches = np.random.default_rng(seed).integers(0, 256, (48, 64, 3), np.uint8)
            Image.fromarray(blotches).resize((500, 375)).save(path, quality=90)

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        left, top = random.randrange(200), random.randrange(75)
        box = left, top, left + 300, top + 300
        image = Image.open(self.paths[index]).resize((224, 224), Image.BILINEAR, box)
        image = ImageOps.mirror(image) if random.random() < 0.5 else image
        image = ImageEnhance.Brightness(image).enhance(random.uniform(0.6, 1.4))
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
        return pixels.float().sub_(115).div_(58), index


def test_an_image_folder(note, tmp_path):
    contenders = epochs(Photos(tmp_path), 64, lambda batch: touch(batch[0].numpy()))
    note(race("DataLoader, 64 augmented JPEGs", contenders, repeats=1, warm_ups=0, peer=STOCK))


def test_tokens_from_datasets(note):
    ids = np.random.default_rng(0).integers(0, 50_000, (32 * 200, 128))
    columns = {"input_ids": ids, "attention_mask": ids > 0, "label": ids[:, 0] % 2}
    rows = datasets.Dataset.from_dict(columns).with_format("torch")
    contenders = epochs(rows, 32, lambda batch: [touch(it.numpy()) for it in batch.values()])
    title = "DataLoader, 32 rows of 128 tokens from datasets"
    note(race(title, contenders, repeats=1, warm_ups=0, peer=STOCK))


@pytest.mark.contenders("items[500]", "loads(pickled)")
@pytest.mark.parametrize("item", ["images/000500.jpg", {"boxes": [[1.0] * 4] * 9}])
def test_reading_a_list(race, contender, item):
    names = {"items": rp.shm.List([item] * 1000), "pickled": pickle.dumps(item)}
    race(contender, case=type(item).__name__, loads=pickle.loads, **names)


def test_token_dicts(note):
    names = "input_ids", "attention_mask", "labels"
    rows = [{name: torch.arange(512) for name in names} for _ in range(32)] * 500
    contenders = epochs(rows, 32, lambda batch: [touch(it.numpy()) for it in batch.values()])
    note(
        race("DataLoader, 32 dicts of 3x512 tokens", contenders, repeats=1, warm_ups=0, peer=STOCK)
    )
