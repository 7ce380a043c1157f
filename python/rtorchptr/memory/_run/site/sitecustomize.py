"""`rtorchptr run` puts this folder on `PYTHONPATH`, so every Python that its script starts runs
this.

That may be one with no rtorchptr. One that never imports torch pays for nothing else.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _AfterImport:
    """Follows this process once it has imported torch, or rtorchptr and so torch."""

    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if name not in ("torch", "rtorchptr"):
            return None
        others = (
            it.find_spec(name, None)
            for it in sys.meta_path
            if it is not self and hasattr(it, "find_spec")
        )
        if (spec := next(filter(None, others), None)) is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        # Many libraries only look for torch, so this stays until it is really imported.
        def then_follow(module: "ModuleType") -> None:
            is_first = self in sys.meta_path and module.__name__ == name
            sys.meta_path[:] = [it for it in sys.meta_path if it is not self]
            execute(module)
            if is_first:
                _follow()

        spec.loader.exec_module = then_follow  # type: ignore[method-assign]
        return spec


def _follow() -> None:
    try:
        from rtorchptr.memory._run.follow import begin_in_child
    except ImportError:
        return
    begin_in_child()


def _run_the_next() -> None:
    """The `sitecustomize` that this one stands in front of."""
    sys.path[:] = [it for it in sys.path if it != os.path.dirname(__file__)]
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        sys.modules[__name__] = own
        if error.name != __name__:
            raise


sys.meta_path.insert(0, _AfterImport())
_run_the_next()
