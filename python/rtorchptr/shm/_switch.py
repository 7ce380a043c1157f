"""Gives a module other weights: all of them, or none."""

from collections.abc import Container, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

Pairs = list[tuple[Tensor, Tensor]]
# What `torch.compile` puts into the names of what it wraps.
_COMPILED = "_orig_mod."


def bare(name: str) -> str:
    return name.replace(_COMPILED, "")


def listing(heading: str, faults: list[str]) -> str:
    return "\n  ".join([f"{heading}:", *faults])


def _modules(module: Module, prefix: str = "", within: tuple[Module, ...] = ()) -> Iterator[Any]:
    """Each under every name that it has. `named_modules` would go round a cycle for ever."""
    yield prefix, module
    within = (*within, module)
    for name, child in module._modules.items():
        if child is not None and not any(child is outer for outer in within):
            yield from _modules(child, bare(f"{prefix}{name}."), within)


def tensors_of(model: Module) -> dict[str, Tensor]:
    """Its parameters and its buffers, those that are not persistent too."""
    return _tensors_in(list(_modules(model)))


def hidden_state(model: Module) -> list[str]:
    """A fault for each module whose state is in more than its parameters and buffers."""
    return _hidden_in(list(_modules(model)))


def _hidden_in(modules: list[Any]) -> list[str]:
    return [
        f"{prefix[:-1] or 'the model'} has packed weights or extra state, which cannot be shared"
        for prefix, module in modules
        if "_packed_params" in vars(module)
        or type(module).get_extra_state is not Module.get_extra_state
    ]


def _tensors_in(modules: list[Any]) -> dict[str, Tensor]:
    return {
        prefix + name: tensor
        for prefix, module in modules
        for table in (module._parameters, module._buffers)
        for name, tensor in table.items()
        if tensor is not None
    }


def oddity(tensor: Tensor) -> str | None:
    """What makes it more than a dtype, a shape and some bytes."""
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return f"is a {type(tensor).__name__}, which has no bytes of its own"
    if torch.nn.parameter.is_lazy(tensor):
        return "is lazy, and has no shape yet"
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        return "is not a dense tensor"
    return None


def _kind(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def _match(
    model: Module, weights: dict[str, Tensor], given: Container[str]
) -> tuple[Pairs, list[str]]:
    """Each of the model's tensors with what replaces it, and all that stands in the way."""
    modules = list(_modules(model))
    ours = _tensors_in(modules)
    faults = [f"{name} is not in the model" for name in weights if name not in ours]
    faults += _hidden_in(modules)
    pairs: dict[int, tuple[Tensor, Tensor]] = {}
    for name, old in ours.items():
        if (new := weights.get(name)) is None:
            continue
        tied = pairs.setdefault(id(old), (old, new))[1]
        if fault := oddity(old):
            faults.append(f"{name} {fault}")
        elif old.dtype is not new.dtype or old.shape != new.shape:
            faults.append(f"{name} is {_kind(new)}, and the model has {_kind(old)}")
        elif tied is not new and not torch.equal(tied, new):
            faults.append(f"{name} differs from a tensor that the model ties it to")
        elif old.is_meta and old._use_count() > 1:
            faults.append(f"{name} is on the meta device, where a graph or a view still has it")

    # A file of safetensors has one name of those that are tied.
    if absent := [name for name, old in ours.items() if id(old) not in pairs]:
        optional = {at + name for at, it in modules for name in it._non_persistent_buffers_set}
        for name in absent:
            if name not in optional:
                faults.append(f"{name} is missing")
            elif ours[name].is_meta:
                faults.append(f"{name} is in no state dict, and would stay on the meta device")
            elif name in given and ours[name].is_cpu:
                # It would keep the whole of the last version alive.
                pairs[id(ours[name])] = ours[name], ours[name].clone()
    if any(old.is_meta for old in ours.values()):
        faults += _strays(modules, pairs)
    return list(pairs.values()), faults


def _strays(modules: list[Any], replaced: dict[int, Any]) -> Iterator[str]:
    for prefix, module in modules:
        for name, value in vars(module).items():
            inside = (
                value.values()
                if type(value) is dict
                else value
                if type(value) in (list, tuple)
                else [value]
            )
            is_table = value is module._parameters or value is module._buffers
            left = (it for it in inside if isinstance(it, Tensor) and id(it) not in replaced)
            if not is_table and any(tensor.is_meta for tensor in left):
                yield f"{prefix}{name} is no parameter or buffer, and would stay on the meta device"


def _leave_meta(pairs: Pairs) -> None:
    """`.data =` cannot change the device so, and `swap_tensors` refuses what has been compiled."""
    swap: Any = torch._C._swap_tensor_impl
    fresh = [(old, new.detach().requires_grad_(old.requires_grad)) for old, new in pairs]
    try:
        for old, new in fresh:
            swap(old, new)
    except BaseException:
        for old, new in fresh:
            if new.is_meta:
                swap(old, new)
        raise
    for old, _ in fresh:
        # The hooks belong to the Python object, and setting them tells the tensor under it.
        for hooks in "_backward_hooks", "_post_accumulate_grad_hooks":
            if (registered := getattr(old, hooks)) is not None:
                setattr(old, hooks, registered)


def _give(old: Tensor, new: Tensor) -> None:
    if old.is_cpu:
        old.data = new
    else:
        old.data.copy_(new)


def _replace(pairs: Pairs) -> None:
    for old, new in pairs:
        if old.is_inference():
            # It has no version counter, so it has to stay an inference tensor.
            with torch.inference_mode():
                _give(old, new.new_empty(0).set_(new))  # type: ignore[call-overload]
        else:
            _give(old, new)
    torch.autograd.graph.increment_version([old for old, _ in pairs])
    # It goes by the identity of a parameter, which has not changed.
    torch.clear_autocast_cache()


def switch(model: Module, weights: dict[str, Tensor], number: int, given: Container[str]) -> None:
    """`given` has the names in the version that the model had last."""
    pairs, faults = _match(model, weights, given)
    if faults:
        raise ValueError(listing(f"version {number} does not fit the model", faults))
    _leave_meta([pair for pair in pairs if pair[0].is_meta])
    try:
        _replace(pairs)
    except BaseException:
        # After Ctrl-C. A copy to a device cannot be undone, and can be done again.
        _replace(pairs)
        raise
