"""What torch's compiler and `vmap` must be told of an operator, which only Python can tell them.

The engine runs this file as a module, and calls `register` for each operator that it defines. Each
rule is registered for that operator alone.
"""

import functools
import importlib
import os
import re
import zlib
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch._library.fake_impl import FakeImplCtx
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only

if TYPE_CHECKING:
    import inductor
else:
    import _rtorchptr_inductor as inductor

# A registration lasts as long as its library.
_library = torch.library.Library("_rtorchptr", "FRAGMENT")
_vmap_libraries: list[torch.library.Library] = []
_never_merged: set[OpOverload] = set()
_ZEROS = {"int": 0, "SymInt": 0, "float": 0.0, "bool": False}
# Of the call whose shape function is running.
_fake_context: ContextVar[FakeImplCtx] = ContextVar("fake_context")


def _unknown_size() -> torch.SymInt:
    """What a shape function's `SymInt::unknown()` stands for."""
    if not (context := _fake_context.get(None)):
        raise NotImplementedError("a size depends on the data, and a meta tensor has none")
    return context.new_dynamic_size()


_library.define("unknown_size() -> SymInt")
_library.impl("unknown_size", _unknown_size, "CompositeExplicitAutograd")


@functools.cache
def _add_to_cache_key(library: str) -> None:
    """The compiler's cache knows an operator only by its name, and would outlive a rebuild.

    A setting belongs to its thread, so this changes the default too.
    """
    config: Any = importlib.import_module("torch.compiler.config")
    # A library that has been replaced since it was loaded gets a key of its own.
    contents = Path(library).read_bytes() if os.path.isfile(library) else os.urandom(8)
    tag = f"{config.cache_key_tag}|{zlib.crc32(contents):x}"
    config._config["cache_key_tag"].env_value_default = config.cache_key_tag = tag


def _library_at(address: int) -> str:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return next(it for it in lines if address < int(it.split()[0].split("-")[1], 16)).split(
        None, 5
    )[-1]


def register(schema: str, kernel: int) -> None:
    """Adds the rules that the operator needs. `kernel` is the address of its code."""
    _add_to_cache_key(_library_at(kernel))
    op = _find(schema.partition("(")[0])
    if op._can_decompose():
        return
    is_pure = torch.Tag.nondeterministic_seeded not in op.tags
    arguments, results = (
        [str(it.type) for it in side] for side in (op._schema.arguments, op._schema.returns)
    )
    mutates, gives_only_tensors = bool(_mutated(op)), set(results) <= {"Tensor"}
    # The tag that keeps two calls apart is lost once a mutation is functionalised. An ordered
    # effect would keep the call too, but is refused inside `torch.cond`.
    if not results or (mutates and not is_pure):
        torch.fx.node.has_side_effect(op)
    twin = _define_twin(op, schema) if mutates and not gives_only_tensors else None
    if not is_pure and torch.__version__ < "2.15":
        _never_merged.update(filter(None, [op, twin]))
    if mutates or op in _never_merged:
        rule = functools.partial(_functionalize, twin)
        torch.library.register_torch_dispatch(op, FunctionalTensorMode, rule)
    if results:
        torch.library.register_torch_dispatch(op, FakeTensorMode, _fake)
    # torch's own loop takes none of these. This key gives way to a user's `register_vmap`.
    if (
        mutates
        or not results
        or not gives_only_tensors
        or re.search(r"List\[.*Tensor", str(arguments))
    ):
        _vmap_libraries.append(library := torch.library.Library(op.namespace, "IMPL"))
        library.impl(op, functools.partial(_vmap, op), "FuncTorchBatchedDecomposition")


def _find(name: str) -> OpOverload:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    op: OpOverload = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    return op


def _mutated(op: OpOverload) -> list[int]:
    return [place for place, it in enumerate(op._schema.arguments) if it.alias_info]


def _in_order(op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """A value for each of the schema's arguments."""
    rest = op._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(it.name, it.default_value) for it in rest)]


def _call(op: OpOverload, values: Sequence[Any]) -> Any:
    """Calls it with what `_in_order` gives."""
    pairs = zip(op._schema.arguments, values, strict=True)
    keywords = {it.name: value for it, value in pairs if it.kwarg_only}
    return op(*values[: len(values) - len(keywords)], **keywords)


def _with_copies(
    op: OpOverload, args: Sequence[Any], needs_copy: Callable[[torch.Tensor], bool]
) -> tuple[list[Any], list[tuple[torch.Tensor, torch.Tensor]]]:
    """The arguments, with a copy for some mutated tensors, and each of those beside its copy."""
    pairs, mutated = [], _mutated(op)

    def copy(tensor: torch.Tensor) -> torch.Tensor:
        if not needs_copy(tensor):
            return tensor
        pairs.append((tensor, tensor.clone()))
        return pairs[-1][1]

    return [
        tree_map_only(torch.Tensor, copy, it) if place in mutated else it
        for place, it in enumerate(args)
    ], pairs


def _define_twin(op: OpOverload, schema: str) -> OpOverload:
    """One that mutates nothing, and gives the new values before its results.

    torch cannot functionalise an operator that mutates and also returns anything but plain tensors.
    """

    def run(*args: Any) -> tuple[Any, ...]:
        copied, pairs = _with_copies(op, args, lambda _: True)
        results = _call(op, copied)
        return [copy for _, copy in pairs], *(results if isinstance(results, tuple) else [results])

    name = "functional__" + re.sub(r"::|\.", "__", op.name())
    arguments, results = schema.partition("(")[2].split(" -> ")
    arguments = re.sub(r"\(a\d+!\)|\*, |=None", "", arguments)
    tags = [torch.Tag.nondeterministic_seeded]
    _library.define(f"{name}({arguments} -> (Tensor[], {results.strip('()')})", tags=tags)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"_rtorchptr::{name}", run, lib=_library)
    return _find(f"_rtorchptr::{name}")


def _functionalize(
    twin: OpOverload | None, mode: Any, op: OpOverload, types: Any, args: Any, kwargs: Any
) -> Any:
    if op in _never_merged:
        _keep_calls_apart()
    if not _mutated(op) or not all(it is FunctionalTensor for it in types):
        return mode.__torch_dispatch__(op, types, args, kwargs)
    is_for_inductor = inductor.watch(op)
    if twin:
        with mode:
            values, *results = twin(*_in_order(op, args, kwargs))
            mutated = tree_leaves([args[place] for place in _mutated(op) if place < len(args)])
            for tensor, value in zip((it for it in mutated if it is not None), values, strict=True):
                tensor.copy_(value)
        return tuple(results) if len(results) > 1 else results[0]
    with mode:
        args, pairs = _with_copies(op, args, lambda it: _may_be_misplaced(it, is_for_inductor))
    results = mode.__torch_dispatch__(op, types, tuple(args), kwargs)
    with mode:
        for tensor, copy in pairs:
            tensor.copy_(copy)
    return results


@functools.cache
def _keep_calls_apart() -> None:
    """Before 2.15, torch merges equal calls in training, unless it takes them for its `rand`."""
    utilities: Any = importlib.import_module("torch._functorch.compile_utils")
    usual = utilities.get_aten_target

    def target_of(node: torch.fx.Node) -> Any:
        is_wrapped = node.target is torch.ops.higher_order.auto_functionalized_v2
        called = node.args[0] if is_wrapped else node.target
        return torch.ops.aten.rand if called in _never_merged else usual(node)

    utilities.get_aten_target = target_of


def _may_be_misplaced(tensor: torch.Tensor, is_for_inductor: bool) -> bool:
    """torch records a mutated view by its offset in the storage, which another input may not share.

    Inductor counts from each input's own start. So it is right if that was 0, unless the offset is
    symbolic, as in `x[:, -1]`.
    """
    from torch._higher_order_ops.auto_functionalize import get_base

    if (base := get_base(tensor)) is None:
        return False
    is_fixed = type(tensor.storage_offset()) is int
    return not (is_for_inductor and is_fixed and inductor.is_at_start(base))


def _fake(mode: Any, op: OpOverload, types: Any, args: Any, kwargs: Any) -> Any:
    outer = _fake_context.set(FakeImplCtx(mode, op))
    try:
        return _with_unknown_numbers(mode, op, types, args, kwargs)
    finally:
        _fake_context.reset(outer)


def _with_unknown_numbers(mode: Any, op: OpOverload, types: Any, args: Any, kwargs: Any) -> Any:
    """A shape function cannot know a number, and a tracer would take its answer for a constant."""
    if not mode.shape_env or torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "Meta"):
        return mode.__torch_dispatch__(op, types, args, kwargs)
    zeros = tuple(_ZEROS.get(str(it.real_type)) for it in op._schema.returns)
    # One that gives only numbers needs no shape function.
    if None in zeros:
        results = mode.__torch_dispatch__(op, types, args, kwargs)
    else:
        results = zeros if len(zeros) > 1 else zeros[0]

    def unknown(value: object) -> object:
        if isinstance(value, bool):
            return mode.shape_env.create_unbacked_symint() != 0
        if isinstance(value, int | torch.SymInt):
            return mode.shape_env.create_unbacked_symint()
        return mode.shape_env.create_unbacked_symfloat() if isinstance(value, float) else value

    parts = results if isinstance(results, tuple) else (results,)
    # A dtype is a number here too.
    are_numbers = ["ScalarType" not in str(it.real_type) for it in op._schema.returns]
    found = [
        tree_map(unknown, it) if yes else it for it, yes in zip(parts, are_numbers, strict=False)
    ]
    if isinstance(results, tuple):
        return tuple(found)
    if _mutated(op) and isinstance(number := found[0], torch.SymInt):
        # torch deletes a call whose number has no user, whatever else it does. This check is one:
        # it always holds, and sympy cannot tell.
        torch._check((number >= 0) | (number != 0))
    return found[0]


def _vmap(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    from torch._functorch.autograd_function import custom_function_call_vmap_helper
    from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter

    def loop(info: Any, dims: Any, *args: Any) -> tuple[Any, Any]:
        for place in _mutated(op):
            pairs = zip(tree_leaves(args[place]), tree_leaves(dims[place]), strict=True)
            if any(tensor is not None and dim is None for tensor, dim in pairs):
                name = op._schema.arguments[place].name
                raise RuntimeError(f"vmap: {op.name()} mutates `{name}`, which must be batched too")

        def example(index: int) -> Any:
            return tree_map(
                lambda it, dim: it if dim is None else it.select(dim, index), args, dims
            )

        each = [tree_flatten(_call(op, example(index))) for index in range(info.batch_size)]
        if not op._schema.returns:
            return None, None
        if not each:
            raise RuntimeError(f"vmap: {op.name()} cannot give results for an empty batch")
        stacked = [_stack(op, parts) for parts in zip(*(leaves for leaves, _ in each), strict=True)]
        out_dims = [0 if isinstance(it, torch.Tensor) else None for it in stacked]
        return each[0][1].unflatten(stacked), each[0][1].unflatten(out_dims)

    interpreter: Any = retrieve_current_functorch_interpreter()
    return custom_function_call_vmap_helper(interpreter, loop, op, *_in_order(op, args, kwargs))


def _stack(op: OpOverload, parts: tuple[Any, ...]) -> Any:
    if isinstance(parts[0], torch.Tensor):
        return torch.stack(parts)
    if len(set(parts)) > 1:
        raise RuntimeError(f"vmap: {op.name()} gives a result that varies, and is no tensor")
    return parts[0]
