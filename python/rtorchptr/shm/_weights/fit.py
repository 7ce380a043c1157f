"""Which of a model's tensors gets which of a version's, or why they do not fit."""

from collections.abc import Container
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .layout import Layout
from .state import State, is_wrapper, oddity

__all__ = ["Plan", "plan"]

_DENSE = Tensor, torch.nn.Parameter


@dataclass
class Plan:
    # By the id of the model's tensor: it, and what it is to have.
    pairs: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    # By name, the new objects that take the place of the model's tensor.
    replacements: dict[str, Tensor] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)


def _kind(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"


def plan(layout: Layout, weights: State, strict: bool, given: Container[str]) -> Plan:
    """`given` has the names in the version that the model had last."""
    ours, made = layout.tensors, Plan()
    pairs, faults = made.pairs, made.faults
    if strict and not weights.keys() <= ours.keys():
        faults += [f"{name} is not in the model" for name in weights if name not in ours]
    for name, old in ours.items():
        if (new := weights.get(name)) is None:
            continue
        tied = pairs.setdefault(id(old), (old, new))[1]
        is_usual = type(old) in _DENSE and type(new) in _DENSE and old.layout is torch.strided
        if not is_usual and (fault := _unusual(old, new)):
            faults.append(f"{name} {fault}")
        elif old.dtype is not new.dtype or (old.shape != new.shape and not _may_grow(name, layout)):
            faults.append(f"{name} is {_kind(new)}, and the model has {_kind(old)}")
        elif (not is_usual or old.is_meta) and _needs_another_object(old, new):
            made.replacements[name] = tied
        elif tied is not new and not tied.is_set_to(new) and not torch.equal(tied, new):
            faults.append(f"{name} differs from a tensor that the model ties it to")

    # A file of safetensors has one name of those that are tied.
    for name, old in ours.items() if len(pairs) < len(ours) else ():
        if id(old) in pairs:
            if _needs_another_object(old, pairs[id(old)][1]):
                made.replacements[name] = pairs[id(old)][1]
        elif strict and name not in layout.transient:
            faults.append(f"{name} is missing")
        elif old.is_meta:
            absence = "is in no state dict" if name in layout.transient else "is missing"
            faults.append(f"{name} {absence}, and would stay on the meta device")
        elif name in given and name in layout.transient and old.is_cpu and not _is_view(old, pairs):
            # It would keep the whole of the last version alive.
            pairs[id(old)] = old, old.clone()
    if weights and not pairs and not faults:
        faults.append(f"none of its names, such as {next(iter(weights))}, is in the model")
    for name in made.replacements:
        pairs.pop(id(ours[name]), None)
    _add_views(layout, made)
    return made


def _may_grow(name: str, layout: Layout) -> bool:
    """As a table of positions does."""
    return name in layout.transient and (
        layout.tensors[name].is_meta or layout.tensors[name].is_cpu
    )


def _needs_another_object(old: Tensor, new: Tensor) -> bool:
    """One cannot leave the meta device while a graph or a view has it."""
    return is_wrapper(old) or is_wrapper(new) or (old.is_meta and old._use_count() > 1)


def _unusual(old: Tensor, new: object) -> str | None:
    if not isinstance(new, Tensor):
        return "is not a tensor"
    return None if is_wrapper(old) else oddity(old)


def _storage(tensor: Tensor) -> int:
    return 0 if oddity(tensor) else int(torch._C._storage_id(tensor))  # type: ignore[attr-defined]


def _is_view(tensor: Tensor, pairs: dict[int, tuple[Tensor, Tensor]]) -> bool:
    return any(_offset_in(old, tensor) is not None for old, _ in pairs.values())


def _extent(tensor: Tensor) -> range:
    """Of its bytes in its storage."""
    start, size = int(tensor.storage_offset()), tensor.element_size()
    last = sum(
        (count - 1) * step for count, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    return range(start * size, (start + (last + 1) * bool(tensor.numel())) * size)


def _offset_in(weight: Tensor, view: Tensor) -> int | None:
    """How many bytes into a weight a view starts, if it lies within that."""
    if _storage(weight) != _storage(view):
        return None
    outer, inner = _extent(weight), _extent(view)
    return inner.start - outer.start if inner.start in outer and inner.stop <= outer.stop else None


def _add_views(layout: Layout, made: Plan) -> None:
    """What the model keeps of its weights, beside its state, goes on showing them."""
    others = [*layout.strays, *((name, layout.tensors[name]) for name in layout.transient)]
    if not (others := [(name, it) for name, it in others if id(it) not in made.pairs]):
        return
    weights: dict[int, list[tuple[Tensor, Tensor]]] = {}
    for pair in made.pairs.values():
        weights.setdefault(_storage(pair[0]), []).append(pair)
    replaced = {id(layout.tensors[name]) for name in made.replacements}
    for name, view in (it for it in others if id(it[1]) not in replaced):
        shared = weights.get(_storage(view), []) if view.numel() and _storage(view) else []
        within = [
            (old, new, at) for old, new in shared if (at := _offset_in(old, view)) is not None
        ]
        if within and within[0][0].stride() == within[0][1].stride():
            _, new, offset = within[0]
            start = (_extent(new).start + offset) // view.element_size()
            moved = new.new_empty(0, dtype=view.dtype)
            made.pairs[id(view)] = (
                view,
                moved.set_(new.untyped_storage(), start, view.shape, view.stride()),
            )
        # One with a history is worked out again for each call, as `weight_norm`'s is.
        elif view.is_meta and view.is_leaf and name not in layout.transient and layout.is_plain:
            made.faults.append(
                f"{name} is no parameter or buffer, and would stay on the meta device"
            )
        elif view.is_cpu and any(_overlap(_extent(old), _extent(view)) for old, _ in shared):
            made.faults.append(f"{name} is a view that cannot follow the weights that it shows")


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop
