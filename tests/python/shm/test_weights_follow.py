"""`follow` and `use`, and `update` beside other threads."""

import asyncio
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from gpu import on_gpu
from shm_support import PATIENCE, eventually, finish, start
from torch import nn


class Layers(nn.Module):
    def __init__(self, value=None, size=4):
        super().__init__()
        device = "meta" if value is None else "cpu"
        self.weights = nn.ParameterList(
            torch.full((size, size), float(value or 0), device=device) for _ in range(4)
        )

    def forward(self, wait=lambda: None):
        seen = set()
        for weight in self.weights:
            seen.add(float((weight @ torch.ones_like(weight))[0, 0].detach()) / len(weight))
            wait()
        return seen


def version_of(models):
    with models.use() as (_, version):
        return version


def mapped_versions():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return len({line.split()[4] for line in lines if "rtorchptr-weights" in line})


@pytest.fixture
def publisher(path):
    with rp.shm.Publisher(path) as publisher:
        yield publisher


def test_a_request_keeps_its_version_and_models_are_used_again(publisher, path):
    def stream():
        with models.use() as (model, version):
            while True:
                yield model(), version

    built, before = [], mapped_versions()
    publisher.publish(Layers(1))
    with rp.shm.Subscriber(path).follow(lambda: built.append(1) or Layers()) as models:
        slow = stream()
        assert next(slow) == ({1}, 1)
        for number in range(2, 20):
            publisher.publish(Layers(number))
            eventually(lambda number=number: version_of(models) == number)
            with models.use() as (model, _):
                assert model() == {number} and next(slow) == ({1}, 1)
        eventually(lambda: mapped_versions() - before == 2)
        slow.close()
        eventually(lambda: mapped_versions() - before == 1)
    assert len(built) <= 4 and version_of(models) == 19


def test_overlapping_requests_never_see_a_mix(publisher, path):
    def serve():
        while version_of(models) < 60:
            with models.use() as (model, version):
                assert model() == {version}

    with (
        rp.shm.Subscriber(path).follow(lambda: Layers(size=64)) as models,
        ThreadPoolExecutor(4) as pool,
    ):
        served = [pool.submit(serve) for _ in range(4)]
        for number in range(1, 61):
            publisher.publish(Layers(number, 64))
            time.sleep(0.002)
        [it.result(PATIENCE) for it in served]


def test_a_new_version_waits_while_the_most_are_in_use(publisher, path):
    publisher.publish(Layers(1))
    subscriber = rp.shm.Subscriber(path)
    with subscriber.follow(Layers, max_versions=2) as models:
        with models.use():
            publisher.publish(Layers(2))
            eventually(lambda: version_of(models) == 2)
            publisher.publish(Layers(3))
            assert subscriber.wait(PATIENCE) and not models._pool.stopped.wait(0.1)
            assert version_of(models) == 2
        eventually(lambda: version_of(models) == 3)
    with pytest.raises(ValueError, match="cannot be 1"):
        subscriber.follow(Layers, max_versions=1)
    with pytest.raises(TypeError, match="function that makes a model"):
        subscriber.follow(Layers())


def test_only_the_first_version_is_waited_for_and_asyncio_is_not_held_up(publisher, path):
    async def request():
        async with models.use() as (model, _):
            await asyncio.sleep(0)
            return model()

    async def main():
        waiting = asyncio.create_task(request())
        await asyncio.sleep(0.02)
        publisher.publish(Layers(7))
        return await waiting

    with rp.shm.Subscriber(path).follow(Layers) as models:
        with pytest.raises(TimeoutError), models.use(timeout=0.01):
            pass
        assert asyncio.run(main()) == {7}


def test_a_version_that_does_not_fit_is_reported_and_the_last_goes_on(publisher, path, caplog):
    publisher.publish(Layers(1, size=3))
    with rp.shm.Subscriber(path).follow(Layers) as models:
        with pytest.raises(ValueError, match="does not fit"), models.use():
            pass
        publisher.publish(Layers(2))
        eventually(lambda: models.error is None)
        publisher.publish(Layers(3).half())
        eventually(lambda: models.error)
        assert version_of(models) == 2 and "version 3 does not fit" in caplog.text


@pytest.mark.parametrize("wrap", [lambda it: it, nn.Sequential])
def test_a_build_that_gives_the_same_weights_again_is_refused(publisher, path, wrap):
    publisher.publish(wrap(Layers(1)))
    layers = Layers()
    with rp.shm.Subscriber(path).follow(lambda: wrap(layers)) as models:
        publisher.publish(wrap(Layers(2)))
        eventually(lambda: models.error)
        assert "each version needs its own" in str(models.error) and layers() == {1}


def test_a_state_dict_may_follow_a_module_that_has_other_buffers(publisher, path):
    def build(value=None):
        model = Layers(value)
        model.register_buffer("table", torch.ones_like(model.weights[0]), persistent=False)
        return model

    publisher.publish(build(1))
    with rp.shm.Subscriber(path).follow(build) as models:
        publisher.publish(build(2).state_dict())
        eventually(lambda: version_of(models) == 2)


def test_an_adapter_alone_goes_on_top_of_the_earlier_versions(publisher, path):
    publisher.publish(Layers(1))
    with rp.shm.Subscriber(path).follow(Layers, strict=False) as models:
        for number in 2, 3, 4:
            publisher.publish(
                {f"weights.{number - 1}": Layers(number).weights[0], "extra": torch.ones(1)}
            )
            eventually(lambda number=number: version_of(models) == number)
        with models.use() as (model, _):
            assert model() == {1, 2, 3, 4}


@pytest.mark.not_under_memcheck
def test_compiled_models_are_compiled_once(publisher, path):
    def backend(graph, _):
        compilations.append(graph)
        return graph

    def build():
        return torch.compile(
            nn.Sequential(nn.Linear(2, 2, device="meta")), backend=backend, fullgraph=True
        )

    compilations = []
    with rp.shm.Subscriber(path).follow(build) as models:
        for number in range(1, 5):
            publisher.publish(source := nn.Sequential(nn.Linear(2, 2)))
            eventually(lambda number=number: version_of(models) == number)
            with models.use() as (model, _):
                assert torch.equal(model(torch.ones(2)), source(torch.ones(2)))
    assert len(compilations) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_follows_too(publisher, path):
    publisher.publish(Layers(1))
    with rp.shm.Subscriber(path).follow(Layers) as models:
        child = start(lambda: eventually(lambda: version_of(models) == 2))
        publisher.publish(Layers(2))
        finish(child)


@on_gpu
def test_on_a_device_two_models_take_turns():
    with tempfile.TemporaryDirectory() as folder, rp.shm.Publisher(f"{folder}/w") as publisher:
        models, addresses = rp.shm.Subscriber(f"{folder}/w").follow(Layers, device="cuda"), set()
        for number in range(1, 7):
            publisher.publish(Layers(number))
            eventually(lambda number=number: version_of(models) == number)
            with models.use() as (model, _):
                assert all(it.is_cuda and it.cpu().eq(number).all() for it in model.parameters())
                addresses.add(model.weights[0].data_ptr())
        assert len(addresses) == 2


def test_update_is_put_off_while_another_thread_is_inside(publisher, path):
    publisher.publish(Layers(2))
    weights, model, inside, leave = (
        rp.shm.Subscriber(path),
        Layers(1),
        threading.Event(),
        threading.Event(),
    )
    with ThreadPoolExecutor(1) as pool:
        request = pool.submit(model, lambda: inside.set() or leave.wait())
        inside.wait()
        assert not weights.update(model) and weights.wait(0)
        leave.set()
        assert request.result() == {1} and weights.update(model) and model() == {2}
    assert not any("forward" in vars(it) or it._forward_pre_hooks for it in model.modules())


def test_a_request_that_comes_during_a_switch_waits_for_its_end(publisher, path):
    def in_the_middle(*_):
        requests.append(pool.submit(model))
        with pytest.raises(TimeoutError):
            requests[0].result(0.1)

    publisher.publish(Layers(2))
    model, requests = Layers(1), []
    model.register_load_state_dict_post_hook(in_the_middle)
    with ThreadPoolExecutor(1) as pool:
        assert rp.shm.Subscriber(path).update(model) and requests[0].result() == {2}


@pytest.mark.not_under_memcheck
def test_an_operator_outside_the_model_keeps_the_bytes_that_it_was_given(publisher, path):
    def multiply():
        while not stop.is_set():
            assert len(torch.mm(weight, ones).unique()) == 1

    publisher.publish(Layers(1, 512))
    weights, model, stop = (
        rp.shm.Subscriber(path),
        Layers(size=512).requires_grad_(False),
        threading.Event(),
    )
    weights.update(model)
    weight, ones = model.weights[0], torch.ones(512, 512)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(multiply)
        for number in range(2, 30):
            publisher.publish(Layers(number, 512))
            weights.wait(PATIENCE)
            eventually(lambda: weights.update(model) or running.done())
        stop.set()
        running.result()
