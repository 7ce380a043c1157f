"""Every public callable, with every kind of tensor and with wrong types, gives a result or an
exception that is not torch's internal one. A crash takes the test run down."""

import inspect
import os

import pytest
import rtorchptr as rp
import torch
from support import KINDS, tensor_of_kind

WRONG = [None, -1, 2**70, 1.5, "text", b"", [], [None], {}, object(), int, torch.float32]
# Keyed by the name of a parameter: something that it accepts, so that the others get looked at.
RIGHT = {
    "allocate": bytearray,
    "allocator": rp.Allocator.of("cpu"),
    "callback": int,
    "device": "cuda",
    "dtype": torch.uint8,
    "generator": torch.Generator(),
    "key": "CPU",
    "memory_format": torch.channels_last,
    "names": ["N", "C"],
    "op": "aten::is_same_size",
    "requires_grad": True,
    "shape": 1,
    "timeout": 1,
    "validate_names": True,
}


def members(owner):
    return [getattr(owner, name) for name in dir(owner) if not name.startswith("_")]


def functions():
    modules = rp, rp.interpreter, rp.cuda
    public = [getattr(module, name) for module in modules for name in module.__all__]
    static = [it for kind in public if inspect.isclass(kind) for it in members(kind)]
    return [it for it in public if callable(it)] + list(filter(inspect.isbuiltin, static))


def instances(tensor):
    makers = [rp.TensorPtr, rp.StoragePtr, rp.WeakTensorPtr, rp.WeakStoragePtr, rp.DataPtr]
    makers += [rp.IValue, rp.MaybeOwned.borrowed, rp.MaybeOwned.owned]
    makers += [lambda _: rp.GeneratorPtr(torch.Generator()), lambda _: rp.Allocator.of("cpu")]
    return [it for it in (attempt(make, tensor) for make in makers) if it is not None]


def attempt(function, *args, **kwargs):
    try:
        result = function(*args, **kwargs)
    except Exception as error:
        assert "INTERNAL ASSERT" not in str(error), (function, str(error))
        assert "report a bug" not in str(error), (function, str(error))
        assert not isinstance(error, SystemError), (function, str(error))
        return None
    if getattr(function, "__name__", "") == "dup_fd":
        os.close(result)
    return result


def sweep(function, values, tensor):
    """Tries each of `values` for each parameter in turn. Returns the number of calls."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    attempt(function)
    usual = {**RIGHT, "stack": [tensor, tensor]}
    for name in "tensor", "source", "storage", "target", "other", "obj", "state":
        usual[name] = tensor
    for varied in parameters:
        for value in values:
            given = [it for it in parameters if it.default is it.empty or it is varied]
            chosen = {it: value if it is varied else usual.get(it.name, 1) for it in given}
            args = [value for it, value in chosen.items() if it.kind is it.POSITIONAL_ONLY]
            kwargs = {
                it.name: value for it, value in chosen.items() if it.kind is not it.POSITIONAL_ONLY
            }
            attempt(function, *args, **kwargs)
    return len(parameters) * len(values)


def sweep_everything(tensor, values):
    # One of them turns that on.
    with rp.strict_borrows(False):
        calls = sum(sweep(function, values, tensor) for function in functions())
    for closed in False, True:
        for instance in instances(tensor):
            if closed:
                attempt(lambda instance=instance: instance.close())
            for special in repr, bool, hash:
                attempt(special, instance)
            for name in dir(instance):
                if not name.startswith("_") and name not in ("close", "clear"):
                    member = attempt(getattr, instance, name)
                    calls += sweep(member, values, tensor) if inspect.isbuiltin(member) else 1
    return calls


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_every_callable_survives_every_kind_of_tensor(kind):
    tensor = tensor_of_kind(kind)
    assert sweep_everything(tensor, [tensor, rp.TensorPtr(tensor)]) > 300
    # And where a plain tensor is the receiver.
    assert sweep_everything(tensor_of_kind("plain"), [tensor]) > 150


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_every_callable_survives_wrong_types():
    assert sweep_everything(tensor_of_kind("plain"), WRONG) > 1500
