"""The models behind `follow`, and the thread that fills them."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import torch
from torch.nn import Module

from .. import _native
from .layout import Layout
from .state import State, unflatten
from .switch import switch

__all__ = ["Live", "Pool"]

M = TypeVar("M", bound=Module)

# The seconds between two looks: at the requests of an old version, and otherwise at whether to
# stop.
DRAINING, IDLE = 0.01, 0.2


@dataclass(eq=False, slots=True)
class Live(Generic[M]):
    """A model while it has one version."""

    given: tuple[M, int]
    # An item for each request. Adding and removing one are each a single step, so they need no
    # lock.
    requests: list[None] = field(default_factory=list)


class Pool(Generic[M]):
    """Requests only read `current`. All else belongs to the thread, once that has started."""

    def __init__(
        self,
        subscriber: Callable[[], _native.Subscriber],
        build: Callable[[], M],
        device: torch.device | None,
        max_versions: float,
        strict: bool,
    ) -> None:
        self._subscriber, self._build, self._device = subscriber, build, device
        self._max_versions, self._strict = max_versions, strict
        self.current: Live[M] | None = None
        self.error: Exception | None = None
        self._built: list[M] = []
        # What a state dict lacks and a new model needs, from the last version that had it.
        self._transient: State = {}
        self._spares, self._draining = [self._new_model()], list[Live[M]]()
        self._seen: _native.Version | None = None
        # That of `current`, which on a device is not kept unless later versions may need it.
        self._state: State = {}
        self._inherited: Live[M] | None = None
        self.changed, self.stopped = threading.Condition(), threading.Event()
        self._thread: threading.Thread | None = None
        self._is_loading = False
        self._take_news()

    def _new_model(self) -> M:
        if not isinstance(model := self._build(), Module):
            raise TypeError(f"build must return a module, not {type(model).__name__}")
        if any(model is it for it in self._built):
            raise ValueError(
                "build must make a new model each time, since each version needs its own"
            )
        self._built.append(model)
        return model

    def start(self) -> None:
        """It does nothing if the thread is running, or has been stopped."""
        with self.changed:
            self.current, self._inherited = self._inherited or self.current, None
            if self._thread is None and not self.stopped.is_set():
                self._thread = threading.Thread(
                    target=self._run, name="rtorchptr-models", daemon=True
                )
                self._thread.start()

    def stop(self) -> None:
        """Python must not end while the thread is inside torch."""
        self.stopped.set()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def after_fork(self) -> None:
        """The child has neither the thread nor the requests. With no `current`, its first request
        starts one."""
        self._inherited, self.current = self.current or self._inherited, None
        self._thread, self.changed = None, threading.Condition()
        for live in filter(None, [self._inherited, *self._draining]):
            live.requests = []
        self._seen = None if self._is_loading else self._seen

    def _run(self) -> None:
        try:
            while not self.stopped.is_set():
                try:
                    subscriber = self._subscriber()
                except ValueError as error:
                    self.error = error.with_traceback(None)
                    return
                self._recycle()
                if 1 + len(self._draining) >= self._max_versions:
                    self.stopped.wait(DRAINING)
                elif not self._take_news():
                    subscriber.wait(DRAINING if self._draining else IDLE)
        finally:
            self.stopped.set()
            with self.changed:
                self.changed.notify_all()

    def _recycle(self) -> None:
        for live in [it for it in self._draining if not it.requests]:
            self._draining.remove(live)
            self._park(live.given[0])

    def _park(self, model: M) -> None:
        """A spare shares the current weights, which lets go of its own old ones."""
        try:
            if self._device is None:
                self._load(model, self._state, 0)
        except Exception:
            self._built = [it for it in self._built if it is not model]
            return
        self._spares.append(model)

    def _take_news(self) -> bool:
        """Returns whether there was any. What goes wrong is logged, and the last version goes on
        serving."""
        try:
            subscriber = self._subscriber()
            if self._seen and subscriber.is_newest(self._seen):
                return False
            self._is_loading = True
            with torch.inference_mode(False):
                if (latest := subscriber.latest()) is None:
                    return False
                self._seen = latest.version
                self._serve(unflatten(latest.tensors()), latest.number)
            self.error = None
        except Exception as error:
            logging.getLogger("rtorchptr").exception("the newest weights could not be taken")
            # Its traceback would keep that version alive.
            self.error = error.with_traceback(None)
            self.stopped.wait(DRAINING)
        finally:
            self._is_loading = False
        with self.changed:
            self.changed.notify_all()
        return True

    def _serve(self, state: State, number: int) -> None:
        # A spare has missed the versions between, which this one may lack names of.
        state = (self._transient if self._strict else self._state) | state
        model = self._spares.pop() if self._spares else self._new_model()
        try:
            self._load(model, state, number)
        except ValueError:
            self._spares.append(model)
            raise
        self._state = state if self._device is None or not self._strict else {}
        self._transient = {it: state[it].clone() for it in Layout(model).transient & state.keys()}
        old, self.current = self.current, Live((model, number))
        self._draining += [old] if old else []
        spares, self._spares = self._spares, []
        for spare in spares:
            self._park(spare)

    def _load(self, model: M, state: State, number: int) -> None:
        layout, device = Layout(model), self._device
        others = {
            id(it)
            for each in self._built
            if each is not model
            for it in Layout(each).tensors.values()
        }
        if shared := [
            name for name, it in layout.tensors.items() if id(it) in others and name in state
        ]:
            raise ValueError(
                f"build gives every model the same {shared[0]}, and each version needs its own"
            )
        # A request's kernels may still be queued, and ours must be done before the next one's
        # start.
        self._synchronise()
        with torch.inference_mode(False), torch.no_grad():
            switch(model, layout, state, number, self._strict, layout.transient)
            if device is not None:
                model.to(device)
        self._synchronise()

    def _synchronise(self) -> None:
        if self._device is not None:
            torch.get_device_module(self._device).synchronize(self._device)
