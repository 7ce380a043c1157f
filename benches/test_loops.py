"""Loops over guards, against the same over slices and over ndarray's views."""

import probe
import pytest
import torch

each_loop = pytest.mark.parametrize(
    "loop", ["plain", "zipped", "zipped_three", "collected", "indexed"]
)
LAYOUTS = {
    "transposed": lambda: torch.ones(300, 200).T,
    "sliced": lambda: torch.ones(200, 350)[:, 20:320],
    "in rows of 3": lambda: torch.ones(20_000, 4)[:, :3],
}


def time(race, loop, contender, make, case=""):
    run = getattr(getattr(probe, f"loop_{loop}"), contender)
    tensors = {name: make() for name in "xzy"}
    race("run(x, z, y)", 20, label=contender, case=f"{loop} {case}", run=run, **tensors)


@each_loop
@pytest.mark.contenders("guards", "slices")
def test_a_contiguous_loop(race, contender, loop):
    time(race, loop, contender, lambda: torch.ones(200, 300))


@each_loop
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.contenders("guards", "ndarray")
def test_a_strided_loop(race, contender, loop, layout):
    time(race, loop, contender, LAYOUTS[layout], layout)
