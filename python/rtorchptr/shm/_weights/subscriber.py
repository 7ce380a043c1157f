"""`Subscriber`."""

import os
import threading
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, TypeVar

import torch
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from .. import _native
from .._closable import Closable
from .exclusion import Retired, alone_with, is_anyone_else, is_anyone_inside
from .layout import Layout
from .models import Models
from .state import State, unflatten
from .switch import switch, switch_bytes

__all__ = ["Subscriber"]

M = TypeVar("M", bound=Module)


@dataclass
class _Progress:
    """That of one model."""

    # The last version that it took or refused, and the transient buffers in the last that it took.
    seen: _native.Version | None = None
    given: Container[str] = ()
    retired: Retired = field(default_factory=lambda: Retired([]))


# Two subscribers may feed one model, as with a base and an adapter.
_switching = WeakIdKeyDictionary()


class Subscriber(Closable[_native.Subscriber]):
    """Follows the `Publisher` at `path`, and whichever succeeds it there.

    Nobody need be publishing yet. If a version has been published, it is ready when this returns.
    Later ones are got ready by a thread. A forked child can use its parent's subscriber.
    """

    version: int | None
    """The number of the version that `update` last switched to, or that `latest` last gave."""

    def __init__(self, path: str | PathLike[str]) -> None:
        super().__init__(_native.Subscriber(path))
        self.version, self._path = None, path
        self._progress = WeakIdKeyDictionary()

    def follow(
        self,
        build: Callable[[], M],
        *,
        device: torch.device | str | int | None = None,
        max_versions: int | None = None,
        strict: bool = True,
    ) -> Models[M]:
        """Keeps a model for each version that is in use, so that no request waits for a switch.

        `build()` makes one, usually on the meta device, and runs a few times in all. With `device`
        the weights are copied there. A new version waits while `max_versions` are in use, which is
        2 by default with a device. `strict` is as for `update`.

        >>> import tempfile
        >>> build = lambda: torch.nn.Linear(4, 2, device="meta")
        >>> folder = tempfile.TemporaryDirectory()
        >>> with folder, rp.shm.Publisher(f"{folder.name}/w") as publisher:
        ...     _ = publisher.publish(torch.nn.Linear(4, 2))
        ...     models = rp.shm.Subscriber(f"{folder.name}/w").follow(build)
        ...     with models.use() as (model, version):
        ...         model(torch.ones(4)).shape, version
        (torch.Size([2]), 1)
        """
        self._open()
        return Models(self._open, build, device, max_versions, strict)

    def update(self, model: Module, *, strict: bool = True) -> bool:
        """Switches every parameter and buffer to the newest version, and returns whether it did.

        While another thread is inside the model it returns `False`, and a later call switches. The
        model may have been built on the meta device. If the version does not fit, `ValueError`
        lists why, once, and the model is unchanged. Without `strict`, the version may lack names or
        have others.
        """
        native = self._open()
        if not isinstance(model, Module):
            raise TypeError(f"expected a module, not {type(model).__name__}")
        progress: _Progress = self._progress.get(model) or self._progress.setdefault(
            model, _Progress()
        )
        if not progress.retired.release() or (progress.seen and native.is_newest(progress.seen)):
            return False
        # By pid, since a child may be forked while another thread has the lock.
        with _switching.setdefault(model, {}).setdefault(os.getpid(), threading.RLock()):
            if progress.seen and native.is_newest(progress.seen):
                return False
            if is_anyone_inside(layout := Layout(model)):
                return False
            with torch.inference_mode(False), torch.no_grad():
                return self._switch(model, layout, progress, strict)

    def _switch(self, model: Module, layout: Layout, progress: _Progress, strict: bool) -> bool:
        def is_empty() -> bool:
            return any(tensor.is_meta for tensor in layout.tensors.values())

        with alone_with(layout) as is_alone:
            if not is_alone:
                return False
            if (latest := self._open().latest()) is None:
                if is_empty():
                    raise self._nothing_yet()
                return False
            given: Container[str] = layout.tensors.keys()
            try:
                if (replaced := switch_bytes(layout, latest)) is None:
                    state, keeps = unflatten(latest.tensors()), is_anyone_else()
                    replaced = switch(
                        model, layout, state, latest.number, strict, progress.given, keeps
                    )
                    given = state.keys()
            except ValueError:
                # One with no weights has nothing to go on serving with.
                progress.seen = None if is_empty() else latest.version
                raise
            progress.retired, self.version = Retired(replaced), latest.number
            progress.seen, progress.given = (
                latest.version,
                {it for it in layout.transient if it in given},
            )
        return True

    def latest(self) -> dict[str, Any]:
        """The newest version as a state dict, or `LookupError` if none has arrived.

        What is written to these tensors reaches no others.
        """
        with torch.inference_mode(False):
            if (latest := self._open().latest()) is None:
                raise self._nothing_yet()
            state: State = unflatten(latest.tensors())
        self.version = latest.number
        return state

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until `update` or `latest` has something new, and returns whether it has."""
        return self._open().wait(timeout)

    def fileno(self) -> int:
        """A descriptor to poll, which is readable while `wait` would return at once."""
        return self._open().fileno()

    def _nothing_yet(self) -> LookupError:
        return LookupError(f"nothing has been published at {self._path} yet. Call wait() first")
