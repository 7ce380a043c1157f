"""A report or a snapshot as plain data. It is what the JSON has, and what is printed and drawn."""

from dataclasses import dataclass, field

from .._holders.records import Device, Held
from .._record.growth import Level
from .._record.records import LineTotal, Sample
from .._record.resident import Resident

__all__ = ["VERSION", "Calls", "Document", "Line", "Peak", "Process"]

# Keys may be added under one version, and never change their meaning.
VERSION = 2


@dataclass(frozen=True)
class Calls:
    """The part of a line's memory that came by one stack."""

    nbytes: int
    count: int
    module: str | None
    # A file, a line and a function, outermost first.
    frames: list[tuple[str, int, str]]


@dataclass(frozen=True)
class Line:
    """One line's memory of one kind on one device."""

    nbytes: int
    count: int
    file: str | None
    line: int | None
    device: str = "cpu"
    kind: str = "allocated"
    source: str = ""
    # With their sizes when they were looked for. Those from version 1 have none.
    holders: list[Held] = field(default_factory=list)
    stacks: list[Calls] = field(default_factory=list)
    # Of each block, on a line that is still alive.
    sizes: list[int] = field(default_factory=list)
    # The bytes of each, on a line of a peak.
    categories: dict[str, int] = field(default_factory=dict)
    # On a line that grows.
    bytes_per_second: float = 0


@dataclass(frozen=True)
class Peak:
    """The highest moment of one device."""

    device: str
    nbytes: int
    categories: dict[str, int]
    lines: list[Line]


@dataclass(frozen=True)
class Process:
    pid: int
    name: str
    state: str


@dataclass(frozen=True)
class Document:
    """A snapshot has only `devices` and `holders`."""

    version: int = VERSION
    devices: list[Device] = field(default_factory=list)
    holders: list[Held] = field(default_factory=list)
    # Whether the sizes in those two are changes.
    is_difference: bool = False

    growing: list[Line] = field(default_factory=list)
    outside_bytes_per_second: float = 0
    # What a forked process has taken of its own by writing to its parent's pages.
    copied_bytes: int = 0
    # At the highest moment at which they were looked for.
    holders_near_peak: list[Held] = field(default_factory=list)
    # Of all devices together, and of each.
    peak_bytes: int = 0
    peak: list[LineTotal] = field(default_factory=list)
    peaks: list[Peak] = field(default_factory=list)
    live_bytes: int = 0
    live: list[Line] = field(default_factory=list)
    timeline: list[Sample] = field(default_factory=list)
    levels: list[Level] = field(default_factory=list)
    resident: Resident | None = None
    has_lines: bool = True
    # What could not be tracked.
    notices: list[str] = field(default_factory=list)

    process: Process | None = None
    children: list["Document"] = field(default_factory=list)

    @property
    def is_higher_earlier(self) -> bool:
        """Whether the holders near the peak have much more than the last ones."""
        near, last = (
            sum(it.nbytes for it in each) for each in (self.holders_near_peak, self.holders)
        )
        return near > 1.5 * last and near > 0
