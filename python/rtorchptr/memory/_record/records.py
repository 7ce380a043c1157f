"""The entries of a report.

A `file` and a `line` are `None` off Python's threads, and on a Python whose frames we cannot read.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .._native import is_live
from .modules import ModuleNames

__all__ = ["KINDS", "Allocation", "Frame", "Kind", "LineTotal", "Sample", "Site", "Source"]

Kind = Literal["allocated", "wrapped", "shared", "mapped"]
# In the order of the engine's `Origin`.
KINDS: tuple[Kind, ...] = "allocated", "wrapped", "shared", "mapped"


@dataclass(frozen=True, slots=True)
class Frame:
    """One call of a stack."""

    file: str
    line: int
    function: str


class Site(NamedTuple):
    """One kind of memory on one device, from one line."""

    file: str | None
    line: int | None
    device: str
    kind: Kind


@dataclass(eq=False, slots=True)
class Source:
    """A site, and the calls that led there. Both lists are outermost first."""

    # The same in every reading of one tracker.
    number: int
    site: Site
    frames: tuple[Frame, ...]
    # The function that was running, whoever's it is.
    innermost: str
    # The address and the class of each `nn.Module` that was being called.
    modules: list[tuple[int, str]]
    names: ModuleNames

    @property
    def module(self) -> str | None:
        return self.names.of(self.modules)


@dataclass(frozen=True, slots=True)
class Allocation:
    """One block of memory, and the line of the user's code that allocated it."""

    nbytes: int
    file: str | None
    line: int | None
    device: str = field(repr=False)
    """Such as `"cpu"` or `"cuda:0"`."""
    kind: Kind = field(repr=False)
    address: int = field(repr=False, compare=False)
    """That of its bytes."""
    _serial: int = field(repr=False, compare=False)
    _source: Source = field(repr=False, compare=False)

    @property
    def stack(self) -> tuple[Frame, ...]:
        """The calls that led to it, outermost first, without those of torch and Python itself."""
        return self._source.frames

    @property
    def module(self) -> str | None:
        """The innermost `nn.Module` that was being called, as in `"Net.blocks.0 (Linear)"`."""
        return self._source.module

    @property
    def alive(self) -> bool:
        """Whether it has not been freed since."""
        return is_live(self.address, self._serial)


@dataclass(frozen=True, slots=True)
class LineTotal:
    """The size and the number of the allocations that one line had alive at some moment."""

    nbytes: int
    count: int
    file: str | None
    line: int | None
    device: str = field(default="cpu", repr=False)
    kind: Kind = field(default="allocated", repr=False)


@dataclass(frozen=True, slots=True)
class Sample:
    """The highest moment of the interval from `seconds` on, and each device's 16 largest lines."""

    seconds: float
    nbytes: int
    largest: list[LineTotal]
