"""Gives a module other weights: all of them, or none."""

import weakref
from collections.abc import Container
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.utils.weak import WeakIdKeyDictionary

from .._native import Arrival
from .fit import Plan, plan
from .layout import Layout, listing
from .protocol import Trial
from .state import State, is_wrapper

__all__ = ["Replaced", "switch", "switch_bytes"]

Pairs = list[tuple[Tensor, Tensor]]
# Some of a model's tensors, each with what has the bytes that it had.
Replaced = list[tuple[Tensor, object]]


# For each model, the objects that its non-persistent buffers were when it was first switched.
_buffers = WeakIdKeyDictionary()


def _remember(layout: Layout) -> None:
    known = _buffers.setdefault(layout.modules[0][1], {})
    known |= {it: weakref.ref(layout.tensors[it]) for it in layout.transient if it not in known}


def _taken_over(layout: Layout) -> set[str]:
    """Those that the model has since replaced, as a rotary embedding does for a long input. They
    are its own."""
    known = _buffers.get(layout.modules[0][1], {})
    return {name for name, first in known.items() if first() is not layout.tensors.get(name)}


def switch_bytes(layout: Layout, arrival: Arrival) -> Replaced | None:
    """The quick way, for when only the bytes of its tensors would change. Otherwise `None`."""
    if (
        _taken_over(layout)
        or not layout.is_plain
        or layout.strays
        or (replaced := arrival.give_to(layout.tensors)) is None
    ):
        return None
    torch.clear_autocast_cache()
    _remember(layout)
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
    if own := _taken_over(layout):
        state = {name: it for name, it in state.items() if name not in own}
    trial = None if layout.is_plain else Trial(model, layout)
    try:
        weights, faults = trial.run(state, strict) if trial else (state, [])
        made = Plan() if faults else plan(layout, weights, strict and not trial, given)
        pairs = list(made.pairs.values())
        on_meta = [pair for pair in pairs if pair[0].is_meta]
        if faults := faults + made.faults:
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
    _remember(Layout(model) if made.replacements else layout)
    return replaced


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
            made[id(old)] = (
                Parameter(moved.detach(), (new if is_wrapper(new) else old).requires_grad)
                if is_parameter
                else moved
            )
        setattr(*slots[name], made[id(old)])
    # It goes by the identity of a parameter, which has not changed.
    torch.clear_autocast_cache()
