"""The user's line behind a line of the code that `torch.compile` writes for a graph."""

import re

from torch.fx import GraphModule

from .modules import instances
from .ranks import GRAPH_FILE, is_users, ranks_for
from .records import Frame

__all__ = ["is_generated", "original"]

_CALL = re.compile(r'File "(.+)", line (\d+), in (\S+)')
# By the name of a graph's file, which no other has had, and then by line.
_known: dict[str, dict[int, Frame]] = {}


def is_generated(frame: Frame) -> bool:
    return frame.file.startswith(GRAPH_FILE)


def original(frame: Frame) -> Frame | None:
    """There is none if the graph has been freed, or was traced without its stacks."""
    if frame.file not in _known:
        _known[frame.file] = {}
        for module in instances(GraphModule):
            code = getattr(type(module).forward, "__code__", None)
            if (
                code
                and code.co_filename.startswith(GRAPH_FILE)
                and not _known.get(code.co_filename)
            ):
                _known[code.co_filename] = _lines(module, code.co_firstlineno)
    return _known[frame.file].get(frame.line)


def _lines(module: GraphModule, first: int) -> dict[int, Frame]:
    nodes, ranks, found = list(module.graph.nodes), ranks_for(""), {}
    for offset, index in (vars(module).get("_lineno_map") or {}).items():
        if index is not None and index < len(nodes):
            for file, line, function in _CALL.findall(nodes[index].stack_trace or ""):
                if is_users(file, ranks):
                    found[first + offset] = Frame(file, int(line), function)
    return found
