"""A state dict as dense tensors, which are all that a version has, and back again.

A tensor subclass is stored as its inner tensors. How to put it together again, and any extra state,
go in one more tensor of bytes. That is read with `weights_only=True`, so it runs no code.
"""

import io
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .layout import Layout, bare, listing

__all__ = ["State", "flatten", "is_wrapper", "oddity", "state_of", "unflatten"]

State = dict[str, Any]

REST = "__rtorchptr__"
REST_VERSION = 1
# The parts of the names under which torch's modules keep what is not a dense tensor.
_OF_OBJECTS = "_extra_state", "_packed_params"


def state_of(model: Module) -> State:
    """Its state dict, and the buffers that are in none."""
    if (layout := Layout(model)).is_plain:
        return layout.tensors
    named = {bare(name): it for name, it in model.state_dict(keep_vars=True).items()}
    return named | {name: it for name, it in layout.tensors.items() if name in layout.transient}


def is_wrapper(tensor: Tensor) -> bool:
    """Whether it has no bytes of its own."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def oddity(tensor: Tensor) -> str | None:
    """What makes it more than a dtype, a shape and some bytes."""
    if is_wrapper(tensor):
        return f"is a {type(tensor).__name__}, which has no bytes of its own"
    if torch.nn.parameter.is_lazy(tensor):
        return "is lazy, and has no shape yet"
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        return "is not a dense tensor"
    return None


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _subclasses(kind: Any) -> Iterator[Any]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def _encode(value: object) -> bytes:
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def _decode(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


class _Flattener:
    def __init__(self, dtype: torch.dtype | None) -> None:
        self._dtype = dtype
        self._copies: dict[object, Tensor] = {}
        self.tensors: list[tuple[str, Tensor]] = []
        # By name: an object; or a class, its context, a size, strides and its inner tensors' names.
        self.objects: State = {}
        self.wrappers: State = {}
        self.faults: list[str] = []

    def add(self, name: str, value: Any, *, casts: bool = True) -> None:
        is_tensor = isinstance(value, Tensor)
        if is_tensor and value.is_meta:
            self.faults.append(f"{name!r} is on the meta device")
        elif is_tensor and not oddity(value):
            casts &= value.is_floating_point() and not name.endswith("_extra_state")
            self.tensors.append((name, self._on_host(value, self._dtype if casts else None)))
        elif (
            is_tensor and hasattr(value, "__tensor_flatten__") and not hasattr(value, "device_mesh")
        ):
            inner, context = value.__tensor_flatten__()
            for attribute in inner:
                self.add(f"{name}/{attribute}", getattr(value, attribute), casts=False)
            shape = [*value.shape], [*value.stride()]
            self._keep(self.wrappers, name, (_class_name(type(value)), context, *shape, [*inner]))
        elif any(part in name for part in _OF_OBJECTS):
            self._keep(self.objects, name, value)
        else:
            fault = (
                oddity(value)
                if is_tensor
                else f"is of type {type(value).__name__}, and not a tensor"
            )
            self.faults.append(f"{name!r} {fault}")

    def _keep(self, table: State, name: str, value: object) -> None:
        try:
            _decode(_encode(value))
        except (AttributeError, pickle.PickleError, TypeError):
            self.faults.append(
                f"{name!r} has state that torch.load(weights_only=True) refuses. Allow its class "
                "at both ends, with torch.serialization.add_safe_globals"
            )
        table[name] = value

    def _on_host(self, tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
        """Tensors that are one get one copy."""
        if tensor.is_cpu and dtype in (None, tensor.dtype):
            return tensor.resolve_conj().resolve_neg()
        storage = tensor.untyped_storage()._cdata
        place = storage, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype, dtype
        if place not in self._copies:
            self._copies[place] = tensor.detach().to("cpu", dtype).resolve_conj().resolve_neg()
        return self._copies[place]


def flatten(state: Mapping[Any, object], dtype: torch.dtype | None) -> list[tuple[str, Tensor]]:
    """Raises `TypeError`, which lists all that cannot be carried."""
    flat = _Flattener(dtype)
    for name, value in state.items():
        if isinstance(name, str):
            flat.add(bare(name), value)
        else:
            flat.faults.append(f"{name!r} is not a string")
    if flat.faults:
        raise TypeError(listing("these cannot be published", flat.faults))
    if flat.objects or flat.wrappers:
        rest = {"version": REST_VERSION, "objects": flat.objects, "wrappers": flat.wrappers}
        flat.tensors.append((REST, torch.frombuffer(bytearray(_encode(rest)), dtype=torch.uint8)))
    return flat.tensors


def unflatten(tensors: State) -> State:
    """It uses up `tensors`, and raises `ValueError` for what this process cannot put together."""
    if (encoded := tensors.pop(REST, None)) is None:
        return tensors
    try:
        rest = _decode(encoded.numpy().tobytes())
    except pickle.UnpicklingError as error:
        raise ValueError(
            f"the weights have state of a class that is not allowed here: {error}"
        ) from None
    if rest["version"] != REST_VERSION:
        raise ValueError("the weights were published by another version of rtorchptr")
    # Nothing is imported for a peer.
    classes = {_class_name(it): it for it in _subclasses(Tensor)}
    # Inner ones come first.
    for name, (kind, context, size, strides, attributes) in rest["wrappers"].items():
        if kind not in classes:
            raise ValueError(f"{name} is a {kind}. Import that before taking the weights")
        inner = {it: tensors.pop(f"{name}/{it}") for it in attributes}
        shape = torch.Size(size), tuple(strides)
        tensors[name] = classes[kind].__tensor_unflatten__(inner, context, *shape)
    return tensors | rest["objects"]  # type: ignore[no-any-return]
