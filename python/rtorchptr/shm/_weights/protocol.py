"""Loading into a model that has hooks, extra state, or a way of its own to load."""

from collections import OrderedDict
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.nn import Module

from .layout import Layout, bare
from .state import State

__all__ = ["Trial"]


class Trial:
    """Runs `load_state_dict(assign=True)`, and then puts the model's own tensors back.

    So its hooks have seen the new weights, no tensor has changed, and what was assigned can be
    checked and switched to as in any other model.
    """

    def __init__(self, model: Module, layout: Layout) -> None:
        self._model, self._tensors, self._slots = model, layout.tensors, layout.slots()
        self._transient = layout.transient
        self._before: Any = model.state_dict(keep_vars=True)
        self._names = {bare(name): name for name in self._before}

    def run(self, state: State, strict: bool) -> tuple[State, list[str]]:
        """The new tensors, by the names of those that they replace; and all that is wrong."""
        given = {
            self._names.get(it, it): value
            for it, value in state.items()
            if it not in self._transient
        }
        # A file of safetensors has one name of those that are tied.
        tied = {id(it): given[name] for name, it in self._before.items() if name in given}
        given |= {
            name: tied[id(it)]
            for name, it in self._before.items()
            if name not in given and isinstance(it, Tensor) and id(it) in tied
        }
        try:
            missing, unexpected = self._load(given)
        except (KeyError, RuntimeError) as error:
            return {}, [it.strip() for it in str(error).splitlines()[1:]] or [repr(error)]
        finally:
            assigned = self._put_back()
        unused = {*map(bare, unexpected)} | (self._names.keys() - state.keys())
        # As are the scales of bitsandbytes, which it saves and does not load.
        stale = [it for it in self._names if it in unused and _is_part_of(it, assigned)]
        faults = [f"{name} belongs to a new weight, and would stay as it was" for name in stale]
        if strict:
            faults += [
                f"{it} is not in the model" for it in map(bare, unexpected) if it not in stale
            ]
            faults += [f"{it} is missing" for it in map(bare, missing)]
        return assigned | {it: state[it] for it in self._transient & state.keys()}, faults

    def undo(self) -> None:
        """The hooks see the old weights again."""
        with suppress(Exception):
            self._load(self._before)
        self._put_back()

    def _load(self, state: State) -> tuple[list[str], list[str]]:
        given: Any = OrderedDict(state)
        given._metadata = {
            name: dict(it) for name, it in getattr(self._before, "_metadata", {}).items()
        }
        return Module.load_state_dict(self._model, given, strict=False, assign=True)  # type: ignore[no-any-return]

    def _put_back(self) -> State:
        assigned = {}
        for name, old in self._tensors.items():
            module, attribute = self._slots[name]
            table = module._parameters if attribute in module._parameters else module._buffers
            if (new := table.get(attribute)) is not old:
                assigned[name] = new
                setattr(module, attribute, old)
        return assigned


def _is_part_of(name: str, tensors: State) -> bool:
    return any(name[:at] in tensors for at, char in enumerate(name) if char == ".")
