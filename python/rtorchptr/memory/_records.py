"""The entries of a report. A `file` and a `line` are `None` off Python's threads."""

from dataclasses import dataclass, field

from ._native import Block

__all__ = ["Allocation", "Sample", "Share"]


@dataclass(frozen=True, slots=True)
class Allocation:
    """One block of memory, and the line of the user's code that allocated it."""

    nbytes: int
    file: str | None
    line: int | None
    _block: Block = field(repr=False, compare=False)

    @property
    def address(self) -> int:
        """The address of its bytes."""
        return self._block.address

    @property
    def alive(self) -> bool:
        """Whether it has not been freed since."""
        return self._block.alive


@dataclass(frozen=True, slots=True)
class Share:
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
    largest: list[Share]
