"""The variables, from which every path starts."""

import inspect
import sys
import threading
import traceback
import types
from collections.abc import Iterable

from ..._frames import variables_of
from .._record.ranks import GRAPH_FILE, Ranks, is_users
from .names import attribute, attributes_of, class_name

__all__ = ["PASSING", "Roots"]

# The last rank: that of the variables of a library's inner calls.
PASSING = 3
_OURS = "rtorchptr.memory", "rtorchptr._patches"
_MACHINERY = "__builtins__", "__loader__", "__spec__"
_MAIN = "__main__", "__mp_main__"


class Roots:
    """A path starts from the variable of the lowest rank that leads to its end.

    The user's variables rank before a library's. Of either, globals and those of a thread's
    outermost function rank first, so that a layer is not named after the `self` of its own
    `forward`.

    The frames of `failed` count as if they were still running.
    """

    def __init__(self, ranks: Ranks, failed: types.TracebackType | None) -> None:
        self._ranks = ranks
        # The name, the rank and the id of the value of each.
        self.variables: list[tuple[str, int, int]] = []
        self.values: list[object] = []
        # Those of our own variables, which hold nothing.
        self.ours: list[object] = []
        # The ids of the values that are in other threads' variables.
        self.in_other_threads: list[int] = []
        # Running code's namespaces, and the frames that have ended.
        self.namespaces: list[object] = []
        for thread, stack in _stacks().items():
            earlier = len(self.values)
            self._add_stack(stack)
            if thread != threading.get_ident():
                self.in_other_threads += map(id, self.values[earlier:])
        ended = [frame for frame, _ in traceback.walk_tb(failed)]
        self._add_stack(ended)
        self.namespaces += ended

    def _add_stack(self, frames: list[types.FrameType]) -> None:
        seen = set[bool]()
        for frame in frames:
            code = frame.f_code
            if str(frame.f_globals.get("__name__")).startswith(_OURS):
                self.ours += [value for _, value in variables_of(frame)]
            elif code.co_flags & inspect.CO_OPTIMIZED:
                file = code.co_filename
                is_own = is_users(file, self._ranks) and not file.startswith(GRAPH_FILE)
                function = code.co_qualname.rpartition("<locals>.")[2]
                for name, value in variables_of(frame):
                    rank = 2 * (not is_own) + (is_own in seen or name == "self")
                    self.variables.append((f"{function}().{name}", rank, id(value)))
                    self.values.append(value)
                seen.add(is_own)
                self.namespaces.append(frame.f_globals)
            else:
                self.namespaces += [frame.f_globals, frame.f_locals]

    def complete(
        self, namespaces: Iterable[tuple[dict[str, object], object]]
    ) -> list[tuple[int, int]]:
        """Adds what is in these, each with its class or module, and gives every id and rank."""
        found = []
        for names, scope in namespaces:
            prefix, is_own = self._describe(names, scope)
            for name, value in names.items():
                is_machinery = type(name) is str and name in _MACHINERY
                found.append((_join(prefix, name), 2 * (is_machinery or not is_own), id(value)))
        # Of two that are as good, the earlier wins.
        self.variables[:0] = found
        return [(address, rank) for _, rank, address in self.variables]

    def _describe(self, names: dict[str, object], scope: object) -> tuple[str, bool]:
        """The name of a namespace, and whether it is the user's."""
        if issubclass(type(scope), type):
            module = names.get("__module__")
            names = attributes_of(sys.modules.get(module) if type(module) is str else None)
            prefix, is_own = self._describe(names, None)
            return _join(prefix, class_name(scope)), is_own  # type: ignore[arg-type]
        name, file = names.get("__name__"), names.get("__file__")
        if type(name) is not str or name in _MAIN:
            return "", True
        return name, type(file) is str and is_users(file, self._ranks)


def _stacks() -> dict[int, list[types.FrameType]]:
    """Each thread's frames, outermost first. One of this file's among them would be in a cycle."""
    return {
        thread: [it for it, _ in traceback.walk_stack(last) if it.f_globals is not globals()][::-1]
        for thread, last in sys._current_frames().items()
    }


def _join(prefix: str, name: object) -> str:
    step = attribute(name).text
    return (
        prefix + step if prefix else step.replace(".__dict__[", "globals()[", 1).removeprefix(".")
    )
