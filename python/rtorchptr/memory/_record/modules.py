"""Names for the `nn.Module`s that a tracker knows by address."""

import functools
import gc
import itertools
from collections.abc import Iterable
from typing import TypeVar

from torch.nn import Module

__all__ = ["ModuleNames", "instances"]

T = TypeVar("T")

# The address and the class of a module.
Call = tuple[int, str]


def instances(kind: type[T]) -> list[T]:
    """Without running any object's code."""
    everything, is_kind = gc.get_objects(), functools.partial(type.__subclasscheck__, kind)
    return list(itertools.compress(everything, map(is_kind, map(type, everything))))


class ModuleNames:
    """It keeps no module alive, and remembers those that it has seen."""

    def __init__(self) -> None:
        self._paths: dict[Call, str | None] = {}

    def learn(self, calls: Iterable[Call]) -> None:
        """Looks through Python's objects once, unless these have all been looked for."""
        if unknown := [call for call in calls if call not in self._paths]:
            self._paths |= dict.fromkeys(unknown) | self._find()

    @staticmethod
    def _find() -> dict[Call, str]:
        modules = instances(Module)
        children = {id(it): list(vars(it).get("_modules", {}).items()) for it in modules}
        inner = {id(child) for named in children.values() for _, child in named}
        paths: dict[Call, str] = {}
        found = [(type(it).__name__, it) for it in modules if id(it) not in inner]
        for path, module in found:
            if (key := (id(module), type(module).__name__)) not in paths:
                paths[key] = path
                found += [(f"{path}.{name}", it) for name, it in children.get(id(module), ())]
        return paths

    def of(self, calls: list[Call]) -> str | None:
        """That of the last. One that has died is known only by the classes that led to it."""
        if not calls:
            return None
        self.learn(calls[-1:])
        if (path := self._paths[calls[-1]]) is None:
            return " > ".join(kind for _, kind in calls)
        return f"{path} ({calls[-1][1]})" if "." in path else path
