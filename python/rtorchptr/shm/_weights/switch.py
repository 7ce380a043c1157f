"""Gives a module other weights: all of them, or none."""

from collections.abc import Container
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from .._native import Arrival
from .fit import Plan, plan
from .layout import Layout, listing
from .protocol import Trial
from .state import State

__all__ = ["Replaced", "switch", "switch_bytes"]

Pairs = list[tuple[Tensor, Tensor]]
# Some of a model's tensors, each with what has the bytes that it had.
Replaced = list[tuple[Tensor, object]]


def switch_bytes(layout: Layout, arrival: Arrival) -> Replaced | None:
    """The quick way, for when only the bytes of its tensors would change. Otherwise `None`."""
    if (
        not layout.is_plain
        or layout.strays
        or (replaced := arrival.give_to(layout.tensors)) is None
    ):
        return None
    torch.clear_autocast_cache()
    return replaced


def switch(
    model: Module,
    layout: Layout,
    state: State,
    number: int,
    strict: bool,
    given: Container[str],
    keeps: bool = False,
) -> Replaced:
    """`given` has the names in the version that the model had last. With `keeps` it gives the old
    bytes."""
    heading = f"version {number} does not fit the model"
    # Such as `DistributedDataParallel` has.
    if all(it.startswith("module.") for it in state) and not any(
        it.startswith("module.") for it in layout.tensors
    ):
        state = {name.removeprefix("module."): it for name, it in state.items()}
    trial = None if layout.is_plain else Trial(model, layout)
    try:
        weights, faults = trial.run(state, strict) if trial else (state, [])
        made = Plan() if faults else plan(layout, weights, strict and not trial, given)
        pairs = list(made.pairs.values())
        on_meta = [pair for pair in pairs if pair[0].is_meta]
        if faults := faults + made.faults + _stuck(layout, on_meta):
            raise ValueError(listing(heading, faults))
        _leave_meta(on_meta)
    except BaseException:
        if trial:
            trial.undo()
        raise
    replaced: Replaced = [(old, old.detach()) for old, _ in pairs if old.is_cpu] if keeps else []
    try:
        _apply(layout, pairs, made.replacements)
    except BaseException:
        # After Ctrl-C. A copy to a device cannot be undone, and can be done again.
        _apply(layout, pairs, made.replacements)
        raise
    return replaced


def _stuck(layout: Layout, on_meta: Pairs) -> list[str]:
    in_use = {id(old) for old, _ in on_meta if old._use_count() > 1}
    names = [name for name, it in layout.tensors.items() if id(it) in in_use] if in_use else []
    return [f"{name} is on the meta device, where a graph or a view still has it" for name in names]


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


def _apply(layout: Layout, pairs: Pairs, replacements: dict[str, Tensor]) -> None:
    for old, new in pairs:
        if not old.is_cpu:
            with torch.inference_mode(old.is_inference()):
                old.data.copy_(new)
        elif old.is_inference():
            # It has no version counter, so it has to stay an inference tensor.
            with torch.inference_mode():
                old.data = new.new_empty(0).set_(new)  # type: ignore[call-overload]
        else:
            old.data = new
    torch.autograd.graph.increment_version([old for old, _ in pairs])
    slots = layout.slots() if replacements else {}
    made: dict[int, Tensor] = {}
    for name, new in replacements.items():
        if id(old := layout.tensors[name]) not in made:
            moved = new if old.is_meta or old.is_cpu else new.to(old.device)
            is_parameter = isinstance(old, Parameter)
            made[id(old)] = Parameter(moved.detach(), new.requires_grad) if is_parameter else moved
        setattr(*slots[name], made[id(old)])
    # It goes by the identity of a parameter, which has not changed.
    torch.clear_autocast_cache()
