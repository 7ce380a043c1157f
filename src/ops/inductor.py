"""Ways around inductor's bugs with operators that mutate, or that keep a guard.

Inductor is given a graph in which nothing is mutated, drops the program's own clones, and then
decides which calls may work in place. The rules here touch only calls of our operators.
"""

import functools
import operator
import re
import sys
from typing import Any, cast

import torch
from torch._ops import OpOverload
from torch.fx import Node, map_arg

_library = torch.library.Library("_rtorchptr", "FRAGMENT")
_COPY = torch.ops.aten.copy_.default
# How the name of each module that inductor generates starts.
_GENERATED = "torch._inductor.runtime.compile_tasks."
_watched: set[OpOverload] = set()


def watch(op: OpOverload) -> bool:
    """Returns whether inductor is the backend of the trace that is running."""
    if "torch._inductor.compile_fx" not in sys.modules:
        return False
    from torch._inductor.virtualized import NullHandler, V

    _add_rules()
    _watched.add(op)
    return not isinstance(V.fake_mode, NullHandler)


@functools.cache
def _add_rules() -> None:
    from torch._inductor.fx_passes.post_grad import pass_patterns
    from torch._inductor.lowering import lowerings
    from torch._inductor.pattern_matcher import CallFunctionVarArgs, register_graph_pattern

    _library.define("finish_reads(Tensor base) -> ()")
    _library.impl("finish_reads", lambda _: None, "CompositeExplicitAutograd")
    marker = torch.fx.node.has_side_effect(torch.ops._rtorchptr.finish_reads.default)
    lowerings[marker] = _finish_reads

    def mend(match: Any, *_: object, **__: object) -> None:
        call = match.output_node()
        _copy_misplaced_operands(call)
        with call.graph.inserting_before(call):
            for base in call.kwargs["_all_bases"]:
                call.graph.call_function(marker, (base,)).meta["val"] = None
        _keep_snapshots(call)

    register_graph_pattern(
        CallFunctionVarArgs(torch.ops.higher_order.auto_functionalized_v2),
        extra_check=lambda match: match.output_node().args[0] in _watched,
        pass_dict=pass_patterns[-1],
    )(mend)


def _copy_misplaced_operands(call: Node) -> None:
    """Inductor's own copy of an operand is from the start of its storage, wherever it lies.

    It makes none of an input that only this call uses, and that is to be mutated.
    """
    bases: Any = call.kwargs["_all_bases"]

    def placed(base: Node) -> Node:
        others = [(it.target, it.args[0]) for it in base.users if it is not call]
        is_not_copied = others == [(_COPY, base)] and bases.count(base) == 1
        return base if is_not_copied or is_at_start(base.meta["val"]) else _clone(base, call)

    # Inductor traces the call on these too, and fails if the two traces differ in length.
    _, eager = call.meta.get("eager_input_vals", ((), {}))
    values = [*eager.get("_all_bases", ()), *(it.meta["val"] for it in bases)]
    if any(not is_at_start(it) or _repeats_a_symbol(it) for it in values):
        call.meta.pop("eager_input_vals", None)
    call.update_kwarg("_all_bases", map_arg(bases, placed))


def is_at_start(tensor: torch.Tensor) -> bool:
    """Whether its offset in its storage is 0, and is no symbol."""
    return type(offset := tensor.storage_offset()) is int and offset == 0


def _repeats_a_symbol(tensor: torch.Tensor) -> bool:
    symbols = [str(size) for size in tensor.shape if type(size) is not int]
    return len(set(symbols)) < len(symbols)


def _clone(node: Node, before: Node) -> Node:
    with node.graph.inserting_before(before):
        copy = node.graph.call_function(torch.ops.aten.clone.default, (node,))
    copy.meta["val"] = node.meta["val"].clone()
    return copy


def _finish_reads(base: Any) -> None:
    """Computes whatever has been made from `base` so far.

    Inductor puts off elementwise work until it is needed. It does finish that when an operator
    mutates the operand, but only after it has scheduled the operator.
    """
    from torch._inductor.virtualized import V

    base.realize()
    for reader in V.graph.name_to_users.get(base.get_name(), ()):
        reader.realize()


def _keep_snapshots(call: Node) -> None:
    """Copies a mutated input's new value for each user that takes it for its own.

    Inductor has the call work on the input itself. So the caller, or backward, would get the input
    as it is after every later mutation, and from torch 2.16 a mutation of a clone would reach it.
    """
    for value in list(call.users):
        if (given := _input_under(value)) is None:
            continue
        aliases = [value]
        for alias in aliases:
            aliases += filter(_is_view, alias.users)
        users = [(alias, user) for alias in aliases for user in alias.users]
        is_final = any(user.target is _COPY and user.args[0] is given for _, user in users)
        for alias, user in users:
            leaves = user.op == "output" or (user.target is _COPY and user.args[0] is not given)
            if leaves or (is_final and alias in _overwritten_by(user)):
                user.replace_input_with(alias, _clone(alias, alias.next))


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and _is_view(node.args[0])
    return isinstance(node.target, OpOverload) and node.target.is_view


def _overwritten_by(node: Node) -> list[Any]:
    """The operands that inductor may have it work on in place."""
    if re.search("scatter|index_put", str(node.target)):
        return [node.args[0]]
    return list(cast(Any, node.kwargs.get("_all_bases", ())))


def _input_under(node: Any) -> Node | None:
    """The graph's input whose bytes a value may get, if each step before it is done in place."""
    while isinstance(node, Node) and node.op != "placeholder":
        if _is_view(node):
            node = node.args[0]
        elif node.target is operator.getitem:
            call, place = cast(tuple[Any, int], node.args)
            bases = call.kwargs.get("_all_bases", ())
            # The new values come after the results, or after a `None` if there are none.
            place -= max(len(call.args[0]._schema.returns), 1) if bases else 0
            node = bases[place] if 0 <= place < len(bases) else None
        else:
            node = next(iter(_overwritten_by(node)), None)
    return node if isinstance(node, Node) else None


def protect(storage: int, is_written: bool) -> bool:
    """Sees that compiled code leaves alone the bytes of a guard that a kernel has kept.

    Inductor uses its buffers again whoever else has them. So the buffer moves to new bytes, and the
    guard keeps the old. Returns false for a guard that writes, whose writes would then be lost.
    """
    frame = sys._getframe().f_back
    while frame and not str(frame.f_globals.get("__name__")).startswith(_GENERATED):
        frame = frame.f_back
    if not frame:
        return True
    found = {
        name: value.untyped_storage()
        for name, value in frame.f_locals.items()
        if isinstance(value, torch.Tensor) and value.untyped_storage()._cdata == storage
    }
    # The graph's inputs are the caller's, and are not used again.
    if not found or any(re.fullmatch(r"arg\d+_1|(primals|tangents)_\d+", name) for name in found):
        return True
    buffer = next(iter(found.values()))
    if not is_written:
        buffer.resize_(buffer.nbytes())
    return not is_written
