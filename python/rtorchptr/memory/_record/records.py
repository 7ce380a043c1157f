"""The entries of a report.

A `file` and a `line` are `None` off Python's threads, and on a Python whose frames we cannot read.
"""

from dataclasses import dataclass, field

from .._native import Block
from .modules import ModuleNames

__all__ = ["Allocation", "Frame", "LineTotal", "Sample"]


@dataclass(frozen=True, slots=True)
class Frame:
    """One call of a stack."""

    file: str
    line: int
    function: str


@dataclass(eq=False, slots=True)
class Stack:
    """Where some memory came from. Both lists are outermost first."""

    file: str | None
    line: int | None
    frames: tuple[Frame, ...]
    # The address and the class of each `nn.Module` that was being called.
    modules: list[tuple[int, str]]
    names: ModuleNames


@dataclass(frozen=True, slots=True)
class Allocation:
    """One block of memory, and the line of the user's code that allocated it."""

    nbytes: int
    file: str | None
    line: int | None
    _block: Block = field(repr=False, compare=False)
    _stack: Stack = field(repr=False, compare=False)
    kind: str = field(repr=False)
    """`"allocated"`, `"wrapped"`, `"shared"` or `"mapped"`."""

    @property
    def stack(self) -> tuple[Frame, ...]:
        """The calls that led to it, outermost first, without those of torch and Python itself."""
        return self._stack.frames

    @property
    def module(self) -> str | None:
        """The innermost `nn.Module` that was being called, as in `"Net.blocks.0 (Linear)"`."""
        return self._stack.names.of(self._stack.modules)

    @property
    def address(self) -> int:
        """The address of its bytes."""
        return self._block.address

    @property
    def alive(self) -> bool:
        """Whether it has not been freed since."""
        return self._block.alive


@dataclass(frozen=True, slots=True)
class LineTotal:
    """The size and the number of the allocations that one line had alive at some moment."""

    nbytes: int
    count: int
    file: str | None
    line: int | None


@dataclass(frozen=True, slots=True)
class Sample:
    """The highest moment of the interval that starts at `seconds`, and its 16 largest lines."""

    seconds: float
    nbytes: int
    largest: list[LineTotal]
