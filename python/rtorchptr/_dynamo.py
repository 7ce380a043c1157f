"""Keeping read-only numpy arrays read-only under `torch.compile`.

To trace an array, Dynamo sets its `writeable` flag for good, and fails if numpy will not let it. A
view that is made in the graph is writable too. Either way `wrap` would write to the source. Dynamo
has no hook for this, so its handler for arrays is replaced once it has been imported.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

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
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource

    is_writable = array.flags.writeable
    # A graph that may not break never reaches `wrap`.
    if not builder.tx.output.root_tx.one_graph:
        # Or the graph for a writable array would later be given read-only ones.
        flag = AttrSource(AttrSource(builder.get_source(), "flags"), "writeable")
        install_guard(flag.make_guard(GuardBuilder.CONSTANT_MATCH))
        if not is_writable:
            # Dynamo does not look into such an object, so it is only ever used outside the graph.
            return builder.wrap_user_defined(array)
    try:
        return builder.wrap_numpy_ndarray(array)
    finally:
        if not is_writable:
            array.flags.writeable = False
