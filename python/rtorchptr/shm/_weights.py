"""`Publisher` and `Subscriber`."""

import operator
from collections.abc import Mapping
from os import PathLike

import torch
from torch.utils.weak import WeakIdKeyDictionary

from . import _native, _switch
from ._closable import Closable


class Publisher(Closable[_native.Publisher]):
    """Offers versions of a model's weights to any `Subscriber` of the same user.

    It listens at `path`, in place of a socket that a dead publisher has left there. Closing it
    removes that file, and leaves the subscribers with its last version.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder, rp.shm.Publisher(f"{folder}/w") as publisher:
    ...     publisher.publish({"bias": torch.ones(2)})
    ...     rp.shm.Subscriber(f"{folder}/w").latest()
    1
    {'bias': tensor([1., 1.])}
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        super().__init__(_native.Publisher(path))

    def publish(
        self, weights: torch.nn.Module | Mapping[str, torch.Tensor], *, number: int | None = None
    ) -> int:
        """Copies a state dict, or all of a module's parameters and buffers, into a new version.

        Returns its number: `number`, or else one more than the last. Tied weights are stored once.
        """
        native = self._open()
        if number is not None and not 0 <= operator.index(number) < 1 << 64:
            raise ValueError(f"number must be from 0 to 2**64 - 1, not {number}")
        if isinstance(weights, torch.nn.Module):
            named, faults = _switch.tensors_of(weights), _switch.hidden_state(weights)
        elif isinstance(weights, Mapping):
            named, faults = dict(weights), []
        else:
            raise TypeError(f"expected a module or a state dict, not {type(weights).__name__}")
        faults += [f"{name!r} {fault}" for name, it in named.items() if (fault := _fault(name, it))]
        if faults:
            raise TypeError(_switch.listing("these cannot be published", faults))
        copies: dict[object, torch.Tensor] = {}
        on_host = [(_switch.bare(name), _on_host(it, copies)) for name, it in named.items()]
        return native.publish(on_host, number)


def _fault(name: object, value: object) -> str | None:
    if not isinstance(name, str):
        return "is not a string"
    if not isinstance(value, torch.Tensor):
        return f"is of type {type(value).__name__}, and not a tensor"
    return "is on the meta device" if value.is_meta else _switch.oddity(value)


def _on_host(tensor: torch.Tensor, copies: dict[object, torch.Tensor]) -> torch.Tensor:
    """Tensors that are one on a device get one copy."""
    if tensor.is_cpu:
        return tensor.resolve_conj().resolve_neg()
    storage = tensor.untyped_storage()._cdata
    place = storage, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    if place not in copies:
        copies[place] = tensor.detach().cpu().resolve_conj().resolve_neg()
    return copies[place]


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
        self._applied = WeakIdKeyDictionary()

    def update(self, model: torch.nn.Module) -> bool:
        """Switches every parameter and buffer to the newest version, and returns whether it did.

        No forward pass may run meanwhile. The model may have been built on the meta device. If the
        version does not fit it, `ValueError` lists why, and the model is unchanged.
        """
        native = self._open()
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"expected a module, not {type(model).__name__}")
        applied, given = self._applied.get(model, (None, ()))
        if applied is not None and native.is_newest(applied):
            return False
        with torch.inference_mode(False), torch.no_grad():
            if (latest := native.latest()) is None:
                if any(tensor.is_meta for tensor in _switch.tensors_of(model).values()):
                    raise self._nothing_yet()
                return False
            version, weights = latest
            _switch.switch(model, weights, version.number, given)
        self._applied[model], self.version = (version, set(weights)), version.number
        return True

    def latest(self) -> dict[str, torch.Tensor]:
        """The newest version, or `LookupError` if none has arrived.

        What this process writes to the tensors reaches no other.
        """
        with torch.inference_mode(False):
            if (latest := self._open().latest()) is None:
                raise self._nothing_yet()
        self.version = latest[0].number
        return latest[1]

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until `update` or `latest` has something new, and returns whether it has."""
        return self._open().wait(timeout)

    def fileno(self) -> int:
        """A descriptor to poll, which is readable while `wait` would return at once."""
        return self._open().fileno()

    def _nothing_yet(self) -> LookupError:
        return LookupError(f"nothing has been published at {self._path} yet. Call wait() first")
