"""A model's modules and tensors, under the names that a version has for them."""

import functools
import re
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.nn.modules.batchnorm import _NormBase

__all__ = ["Layout", "bare", "listing"]

# What `torch.compile`, activation checkpointing and FSDP put into the names of what they wrap.
_WRAPPERS = re.compile(r"(?<![^.])(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
_PROTOCOL = "state_dict", "_save_to_state_dict", "_load_from_state_dict", "get_extra_state"
_HOOKS = (
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)
_OF_EVERY_MODULE = frozenset(vars(Module()))


def bare(name: str) -> str:
    return _WRAPPERS.sub("", name) if "_" in name else name


def listing(heading: str, faults: list[str]) -> str:
    return "\n  ".join([f"{heading}:", *faults])


@functools.lru_cache(1024)
def _is_plain(kind: type[Module]) -> bool:
    """A normalisation layer's own loading is only for files of 2018."""
    known = (Module, _NormBase)
    return all(any(getattr(kind, it) is getattr(base, it) for base in known) for it in _PROTOCOL)


class Layout:
    """A module that has several names comes under each."""

    def __init__(self, model: Module) -> None:
        self.modules: list[tuple[str, Module]] = []
        # Its parameters and its buffers, those that are not persistent too.
        self.tensors: dict[str, Tensor] = {}
        self._add(model, "", set())

    def _add(self, module: Module, prefix: str, within: set[int]) -> None:
        self.modules.append((prefix, module))
        for table in module._parameters, module._buffers:
            for name, tensor in table.items():
                if tensor is not None:
                    self.tensors[prefix + name] = tensor
        if children := module._modules:
            # `named_modules` would go round a cycle for ever.
            within = within | {id(module)}
            for name, child in children.items():
                if child is not None and id(child) not in within:
                    self._add(child, prefix + bare(f"{name}."), within)

    @functools.cached_property
    def is_plain(self) -> bool:
        """Whether its state dict is just its tensors, and loading one only copies them."""
        kinds: set[Any] = {type(module) for _, module in self.modules}
        tables = (vars(module) for _, module in self.modules)
        return all(_is_plain(it) for it in kinds) and not any(
            table[it] for table in tables for it in _HOOKS
        )

    @functools.cached_property
    def transient(self) -> set[str]:
        """The names of the buffers that are in no state dict."""
        names = {at + name for at, it in self.modules for name in it._non_persistent_buffers_set}
        return names & self.tensors.keys()

    def slots(self) -> dict[str, tuple[Module, str]]:
        """The module that has each tensor, and its name there."""
        return {
            prefix + name: (module, name)
            for prefix, module in self.modules
            for name in (*module._parameters, *module._buffers)
        }

    @functools.cached_property
    def strays(self) -> list[tuple[str, Tensor]]:
        """The tensors in its plain attributes, alone or in a list, a tuple or a dict."""
        found: list[tuple[str, Tensor]] = []
        for prefix, module in self.modules:
            table = vars(module)
            for name in table.keys() - _OF_EVERY_MODULE:
                if (kind := type(value := table[name])) in (dict, list, tuple):
                    inside = value.values() if kind is dict else value
                    found += [(prefix + name, it) for it in inside if isinstance(it, Tensor)]
                elif issubclass(kind, Tensor):
                    found.append((prefix + name, value))
        return found
