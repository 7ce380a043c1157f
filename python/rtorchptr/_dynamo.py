"""Keeping read-only numpy arrays read-only under `torch.compile`.

To trace an array, Dynamo sets its `writeable` flag for good, and fails if numpy will not let it. A
view that is made in the graph is writable too. Either way `wrap` would write to the source. Dynamo
has no hook for this, so its handler for arrays is replaced once it has been imported.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._native import wrap

_BUILDER = "torch._dynamo.variables.builder"


def install() -> None:
    """Adapts Dynamo now, or when it is imported, which takes too long to do here."""
    if _BUILDER in sys.modules:
        _adapt(sys.modules[_BUILDER])
    else:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == _BUILDER else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: ModuleType) -> None:
                execute(module)
                _adapt(module)

            spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


def _adapt(module: ModuleType) -> None:
    builder: Any = getattr(module, "VariableBuilder", None)
    needed = ("_type_dispatch", "wrap_numpy_ndarray", "wrap_user_defined")
    if not all(hasattr(builder, name) for name in needed):
        return
    usual_handlers = builder._type_dispatch

    def handlers() -> dict[object, Callable[..., Any]]:
        table: dict[object, Callable[..., Any]] = usual_handlers()
        if (array := getattr(sys.modules.get("numpy"), "ndarray", None)) in table:
            table[array] = _trace_array
        return table

    builder._type_dispatch = staticmethod(handlers)


def _trace_array(builder: Any, array: Any) -> Any:
    """As an object that Dynamo does not look into, an array is only ever used outside the graph."""
    # Also a writable one, since the same graph would later be given read-only ones.
    if _names_wrap(builder.tx.output.root_tx):
        return builder.wrap_user_defined(array)
    if array.flags.writeable:
        return builder.wrap_numpy_ndarray(array)
    try:
        array.flags.writeable = True
    except ValueError:
        if not isinstance(array.base, sys.modules["numpy"].nditer):
            return builder.wrap_user_defined(array)
    finally:
        array.flags.writeable = False
    # It may yet reach `wrap`, through a method or another module.
    try:
        return builder.wrap_numpy_ndarray(array)
    finally:
        array.flags.writeable = False


def _names_wrap(frame: Any) -> bool:
    """Whether the code being traced refers to `wrap`, or a function of its module that it names."""
    codes, values = [frame.f_code], list(frame.f_locals.values())
    names: set[str] = set()
    seen: set[CodeType] = set()
    while codes:
        seen.add(code := codes.pop())
        names.update(code.co_names)
        values += map(frame.f_globals.get, code.co_names)
        functions = [it for it in values if type(it) is FunctionType]
        inner = [it.__code__ for it in functions if it.__globals__ is frame.f_globals]
        inner += [it for it in code.co_consts if type(it) is CodeType]
        codes += {*inner} - seen - {*codes}
    package = sys.modules["rtorchptr"]
    has_package = "rtorchptr" in names or any(value is package for value in values)
    return any(value is wrap for value in values) or (has_package and "wrap" in names)
