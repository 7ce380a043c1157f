"""What `publish` takes, and what `update` does to a model."""

import copy
from pathlib import Path

import pytest
import rtorchptr as rp
import torch
from shm_support import PATIENCE, is_readable
from support import tensor_of_kind
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(5, 4), nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("positions", torch.randint(5, (3,)), persistent=False)
        self.eval()

    def forward(self):
        return self.head(self.norm(self.embed(self.positions)))


def on_meta():
    with torch.device("meta"):
        return Model()


class Feed:
    def __init__(self, path):
        self.publisher, self.weights = rp.shm.Publisher(path), rp.shm.Subscriber(path)

    def publish(self, source):
        number = self.publisher.publish(source)
        assert self.weights.wait(PATIENCE)
        return number

    def give(self, source, model):
        number = self.publish(source)
        assert self.weights.update(model) and self.weights.version == number


@pytest.fixture
def feed(path):
    return Feed(path)


def in_inference_mode():
    with torch.inference_mode():
        return Model()


@pytest.mark.parametrize("make", [Model, on_meta, in_inference_mode])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_model_switches_to_each_version_and_keeps_its_objects(feed, make, mode):
    model = make()
    objects = [*model.parameters(), *model.buffers()]
    for _ in range(2):
        with mode():
            feed.give(source := Model(), model)
        with torch.inference_mode():
            assert torch.equal(model(), source()) and not feed.weights.update(model)
    assert all(
        a is b for a, b in zip(objects, [*model.parameters(), *model.buffers()], strict=True)
    )
    assert model.head.weight is model.embed.weight and type(model.head.weight) is nn.Parameter
    if make is not in_inference_mode:
        model().sum().backward()
        assert model.head.weight.grad is not None and not model.positions.requires_grad


def test_a_version_never_changes_and_keeps_ties_views_and_order(feed, path):
    table = torch.arange(12.0).reshape(3, 4)
    sent = {"z": table, "tied": table.detach(), "row": table[1], "é": table.T.contiguous().T}
    sent |= {"column": torch.rand(100, 100)[:, 1], "none": torch.ones(0, 2), "": torch.tensor(True)}
    expected = copy.deepcopy(sent)
    feed.publish(sent)
    table.zero_()
    got = feed.weights.latest()
    torch.testing.assert_close(got, expected, rtol=0, atol=0)
    assert list(got) == list(sent) and got["z"] is got["tied"] and got["é"].stride() == (1, 3)
    assert got["column"].untyped_storage().nbytes() == 400
    got["z"].neg_()
    assert got["row"][0] == -4 and rp.shm.Subscriber(path).latest()["row"][0] == 4
    feed.publish({})
    assert feed.weights.latest() == {}


def test_a_state_dict_will_do_if_nothing_would_stay_on_the_meta_device(feed):
    source, model, empty = Model(), Model(), on_meta()
    state = source.state_dict()
    del state["head.weight"]
    feed.give(state, model)
    assert torch.equal(model.head.weight, source.head.weight)
    empty.mask = [torch.ones(1, device="meta")]
    with pytest.raises(ValueError, match=r"positions is in no state dict.*\n.*mask is no param"):
        feed.weights.update(empty)
    assert empty.head.weight.is_meta


def test_a_checkpoint_goes_through_safetensors_with_one_copy(feed, tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    source, model = nn.Linear(64, 64), nn.Linear(64, 64, device="meta")
    safetensors.save_file(source.state_dict(), tmp_path / "model.safetensors")
    loaded = safetensors.load_file(tmp_path / "model.safetensors")
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in lines if str(tmp_path) in line]
    assert any(int(a, 16) <= loaded["weight"].data_ptr() < int(b, 16) for a, b in spans)
    feed.give(loaded, model)
    assert torch.equal(model.weight, source.weight)


def test_a_buffer_that_later_versions_leave_out_pins_none(feed):
    model = on_meta()
    feed.give(source := Model(), model)
    first = rp.WeakStoragePtr(model.positions)
    feed.give(source.state_dict(), model)
    assert first.expired and torch.equal(model(), source())


def test_state_outside_parameters_and_buffers_is_refused(feed):
    class Counting(nn.Linear):
        def get_extra_state(self):
            return 0

    model = nn.Sequential(Counting(1, 1))
    with pytest.raises(TypeError, match="0 has packed weights or extra state"):
        feed.publisher.publish(model)
    feed.publish(nn.Sequential(nn.Linear(1, 1)))
    with pytest.raises(ValueError, match="0 has packed weights or extra state"):
        feed.weights.update(model)


def test_what_does_not_fit_is_listed_and_changes_nothing(feed):
    model, state = Model(), Model().state_dict()
    before = copy.deepcopy(model.state_dict())
    state |= {"extra": torch.ones(1), "norm.bias": torch.ones(3), "head.weight": torch.ones(5, 4)}
    state["norm.weight"] = state["norm.weight"].half()
    del state["norm.running_var"]
    feed.publish(state)
    for _ in range(2):
        with pytest.raises(ValueError) as raised:
            feed.weights.update(model)
        assert str(raised.value).split("\n  ") == [
            "version 1 does not fit the model:",
            "extra is not in the model",
            "norm.weight is float16 [4], and the model has float32 [4]",
            "norm.bias is float32 [3], and the model has float32 [4]",
            "head.weight differs from a tensor that the model ties it to",
            "norm.running_var is missing",
        ]
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert not feed.weights.wait(0) and feed.weights.version is None
    feed.give(Model(), model)


def test_a_model_that_cannot_leave_the_meta_device_stays_there_whole(feed):
    model = on_meta()
    watcher = torch._C._WeakTensorRef(model.norm.bias)
    feed.publish(Model())
    with pytest.raises(RuntimeError, match="weakref"):
        feed.weights.update(model)
    assert all(tensor.is_meta for tensor in model.state_dict().values())
    del watcher
    assert feed.weights.update(model)


def test_an_interrupt_leaves_no_mix(feed):
    class Interrupted(nn.Parameter):
        def __setattr__(self, name, value):
            if name == "data" and interrupts:
                raise interrupts.pop()
            super().__setattr__(name, value)

    model, source, interrupts = Model(), Model(), [KeyboardInterrupt]
    model.norm.weight = Interrupted(model.norm.weight.data)
    feed.publish(source)
    with pytest.raises(KeyboardInterrupt):
        feed.weights.update(model)
    assert torch.equal(model(), source())


def test_only_dense_tensors_with_names_are_published(feed):
    feed.publish({"good": torch.ones(1)})
    assert list(feed.weights.latest()) == ["good"]
    bad = {kind: tensor_of_kind(kind) for kind in ["meta", "sparse", "quantized", "wrapper"]}
    with pytest.raises(TypeError) as raised:
        feed.publisher.publish({**bad, "step": 3, 4: torch.ones(1)})
    assert len(str(raised.value).splitlines()) == 7
    with pytest.raises(TypeError, match="not list"):
        feed.publisher.publish([torch.ones(1)])
    with pytest.raises(ValueError, match="not -1"):
        feed.publisher.publish({}, number=-1)
    with pytest.raises(TypeError, match="expected a module"):
        feed.weights.update({})
    lazy = {kind: tensor_of_kind(kind) for kind in ["conjugate", "negative", "non-leaf"]}
    assert feed.publish(lazy) == 2
    torch.testing.assert_close(feed.weights.latest(), lazy)


def test_hooks_and_autocast_see_the_new_weights(feed):
    model, seen = nn.Linear(4, 4, device="meta"), []
    model.weight.register_hook(lambda _: seen.append("gradient"))
    model.bias.register_post_accumulate_grad_hook(lambda _: seen.append("accumulated"))
    with torch.autocast("cpu"):
        for _ in range(2):
            feed.give(source := nn.Linear(4, 4), model)
            result = model(torch.ones(4))
            assert torch.equal(result, source(torch.ones(4)))
            result.sum().backward()
    assert sorted(seen) == ["accumulated"] * 2 + ["gradient"] * 2


def test_a_backward_pass_across_a_switch_is_refused(feed):
    model = nn.Linear(2, 2)
    loss = (model.weight * model.weight).sum()
    feed.give(nn.Linear(2, 2), model)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


@pytest.mark.not_under_memcheck
def test_a_compiled_model_is_not_compiled_again(feed):
    def backend(graph, _):
        compilations.append(graph)
        return graph

    compilations, model = [], torch.compile(on_meta(), backend=backend)
    for _ in range(3):
        feed.give(torch.compile(source := Model(), backend=backend), model)
        assert torch.equal(model(), source())
    assert len(compilations) == 1


def test_news_lasts_until_it_is_taken_and_each_model_gets_it(feed):
    weights, first, second = feed.weights, Model(), Model()
    assert not (weights.wait(0.01) or is_readable(weights) or weights.update(first))
    for call in [weights.latest, lambda: weights.update(on_meta())]:
        with pytest.raises(LookupError, match="nothing has been published"):
            call()
    assert feed.publisher.publish(Model(), number=70) == 70
    assert weights.wait(PATIENCE) and is_readable(weights) and weights.wait(0)
    assert weights.update(first) and not (weights.wait(0) or is_readable(weights))
    assert weights.update(second) and feed.publish(Model()) == 71
    weights.close()
    with pytest.raises(ValueError, match="closed"):
        weights.update(first)
    assert torch.equal(first(), second())


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_parameter_on_a_gpu_is_copied_into(feed):
    model, source = Model().cuda(), Model().cuda()
    address = model.head.weight.data_ptr()
    feed.give(source, model)
    assert model.head.weight.data_ptr() == address
    assert torch.equal(model.head.weight.cpu(), source.head.weight.cpu())
    latest = feed.weights.latest()
    assert latest["head.weight"] is latest["embed.weight"]
