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


class Counting(nn.Linear):
    """It has extra state, and keeps what a hook derives from its weights."""

    def __init__(self, steps=0, size=2, **options):
        super().__init__(size, size, **options)
        self.steps = steps
        self.register_load_state_dict_post_hook(Counting.derive)
        self.derive()

    def derive(self, _keys=None):
        self.doubled = self.weight.detach() * 2

    def get_extra_state(self):
        return {"steps": self.steps}

    def set_extra_state(self, state):
        self.steps = state["steps"]


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_extra_state_arrives_and_hooks_run_and_a_misfit_undoes_both(feed, device):
    model, source = (
        nn.Sequential(Counting(device=device), nn.Linear(1, 1)),
        nn.Sequential(Counting(3), nn.Linear(1, 1)),
    )
    weight = model[0].weight
    feed.give(source, model)
    for wrong in nn.Linear(1, 2), nn.Linear(1, 1).double():
        feed.publish(nn.Sequential(Counting(4), wrong))
        with pytest.raises(ValueError, match=r"1\.weight"):
            feed.weights.update(model)
        assert model[0].steps == 3 and model[0].weight is weight
        assert torch.equal(weight, source[0].weight) and torch.equal(model[0].doubled, weight * 2)


def test_state_that_would_run_code_when_read_is_refused(feed):
    with pytest.raises(TypeError, match="add_safe_globals"):
        feed.publisher.publish(Counting(Path("steps")))


def test_state_that_a_module_saves_and_does_not_load_is_never_left_stale(feed):
    class Scaled(nn.Linear):
        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[f"{prefix}weight.scale"] = torch.ones(1)

    for source in Scaled(1, 1), nn.Linear(1, 1):
        feed.publish(source)
        with pytest.raises(ValueError, match=r"weight\.scale belongs to a new weight"):
            feed.weights.update(Scaled(1, 1), strict=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.not_under_memcheck
def test_wrappers_lazy_layers_and_recurrent_ones_load_as_from_a_state_dict(feed):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    def lstm():
        layer = nn.LSTM(2, 2)
        layer.register_load_state_dict_post_hook(lambda *_: None)
        return layer

    def plain():
        return nn.Sequential(nn.Linear(2, 2))

    def wrapped():
        return nn.Sequential(checkpoint_wrapper(nn.Linear(2, 2)))

    def normed():
        return nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)))

    cases = [(wrapped(), plain()), (plain(), wrapped()), (nn.DataParallel(plain()), plain())]
    cases += [(plain(), nn.Sequential(nn.LazyLinear(2))), (lstm(), lstm()), (normed(), normed())]
    for source, model in cases:
        feed.give(source, model)
        torch.testing.assert_close(
            model(torch.ones(1, 2)), source(torch.ones(1, 2)), rtol=0, atol=0
        )


def test_a_tensor_subclass_is_carried_by_its_inner_tensors(feed):
    from torch.testing._internal.two_tensor import TwoTensor

    model = nn.Linear(2, 2, device="meta")
    for _ in range(2):
        source = nn.Linear(2, 2)
        source.weight = nn.Parameter(TwoTensor(torch.rand(2, 2), torch.rand(2, 2)))
        feed.give(source, model)
        assert type(model.weight) is TwoTensor and isinstance(model.weight, nn.Parameter)
        assert torch.equal(model.weight.b, source.weight.b) and torch.equal(model.bias, source.bias)
    assert type(feed.weights.latest()["weight"]) is TwoTensor


def test_views_of_weights_follow_or_are_refused(feed):
    model = nn.Linear(4, 4)
    model.top, model.parts = model.weight.detach()[1:3], {"column": model.weight.detach().T[2]}
    model.register_buffer("last", model.bias.detach()[-1], persistent=False)
    for _ in range(2):
        feed.give(source := nn.Linear(4, 4), model)
        assert torch.equal(model.top, source.weight[1:3]) and model.last == source.bias[-1]
        assert torch.equal(model.parts["column"], source.weight[:, 2])
    feed.publish({"weight": torch.rand(4, 4).T, "bias": torch.rand(4)})
    with pytest.raises(ValueError, match="top is a view that cannot follow"):
        feed.weights.update(model)


def test_a_non_persistent_buffer_may_grow_and_one_that_the_model_replaces_is_its_own(feed):
    source, model = Model(), on_meta()
    source.positions = torch.arange(5)
    feed.give(source, model)
    assert torch.equal(model(), source())
    model.positions = torch.tensor([4, 4])
    for _ in range(2):
        feed.give(Model(), model)
    assert model.positions.tolist() == [4, 4]


@pytest.mark.filterwarnings("ignore")
def test_a_meta_parameter_that_a_graph_has_is_replaced(feed):
    source, model = (nn.utils.weight_norm(nn.Linear(2, 2, device=it)) for it in ("cpu", "meta"))
    feed.give(source, model)
    assert torch.equal(model(torch.ones(2)), source(torch.ones(2))) and model.weight_g.requires_grad


def test_two_models_never_share_writes(feed):
    learner, reference = nn.BatchNorm1d(2), nn.BatchNorm1d(2)
    feed.give(nn.BatchNorm1d(2), learner)
    learner(torch.rand(8, 2) + 50)
    assert feed.weights.update(reference) and not reference.running_mean.any()
    assert not feed.weights.latest()["running_mean"].any()


def test_without_strict_a_version_may_lack_names_or_have_others(feed):
    model, adapter = Model(), {"norm.bias": torch.rand(4), "mask": torch.ones(1)}
    kept = model.embed.weight.detach().clone()
    feed.publish(adapter)
    assert feed.weights.update(model, strict=False)
    assert torch.equal(model.norm.bias, adapter["norm.bias"]) and torch.equal(
        model.head.weight, kept
    )
    with pytest.raises(ValueError, match="would stay on the meta device"):
        feed.weights.update(on_meta(), strict=False)
    with pytest.raises(ValueError, match="none of its names"):
        feed.weights.update(nn.Linear(1, 1), strict=False)


def test_publish_converts_floating_point_tensors(feed):
    feed.publisher.publish(source := Model(), dtype=torch.bfloat16)
    assert feed.weights.wait(PATIENCE) and feed.weights.update(model := on_meta().bfloat16())
    assert torch.equal(model(), source.bfloat16()()) and model.positions.dtype is torch.int64
    with pytest.raises(TypeError, match="floating-point"):
        feed.publisher.publish(source, dtype=torch.int8)


def test_what_does_not_fit_is_listed_once_and_changes_nothing(feed):
    model, state = Model(), Model().state_dict()
    before = copy.deepcopy(model.state_dict())
    state |= {"extra": torch.ones(1), "norm.bias": torch.ones(3), "head.weight": torch.ones(5, 4)}
    state["norm.weight"] = state["norm.weight"].half()
    del state["norm.running_var"]
    feed.publish(state)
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
    assert not feed.weights.update(model)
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
    # In another order, so that Python code does the switch.
    feed.publish(dict(reversed([*source.named_parameters(), *source.named_buffers()])))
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
