"""What `/proc` says of another process."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

__all__ = ["Target", "describe", "family"]


@dataclass(frozen=True)
class Target:
    pid: int
    name: str
    has_torch: bool
    # Its Python, if that can have another process run a script.
    remote_python: str | None


def family(pid: int) -> list[int]:
    """It and all its descendants, but for this process."""
    children = defaultdict[int, list[int]](list)
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            children[int(stat.read_bytes().rpartition(b")")[2].split()[1])].append(
                int(stat.parent.name)
            )
    found = [pid]
    for parent in found:
        found += sorted(children[parent])
    return [it for it in found if it != os.getpid()]


def describe(pid: int, is_first: bool) -> Target:
    """Raises `OSError`, with what to do."""
    folder = Path(f"/proc/{pid}")
    try:
        if folder.stat().st_uid != os.getuid():
            raise PermissionError
        maps, exe = (folder / "maps").read_bytes(), os.readlink(folder / "exe")
        variables, words = ((folder / it).read_bytes() for it in ("environ", "cmdline"))
    except (FileNotFoundError, ProcessLookupError):
        raise ProcessLookupError(f"there is no process {pid}") from None
    except PermissionError:
        raise PermissionError(
            f"process {pid} is not ours to look at. Run this as its user"
        ) from None
    rank = re.search(rb"(?:^|\0)RANK=(\d+)", variables)
    program = next((it for it in words.split(b"\0")[1:] if it[:1] != b"-"), b"") or exe.encode()
    script = os.path.basename(os.fsdecode(program))[:40]
    name = f"rank {int(rank[1])}" if rank else script if is_first else "worker"
    version = re.fullmatch(r"python3\.(\d+)\w*", os.path.basename(exe))
    python = exe if version and int(version[1]) >= 14 else None
    return Target(pid, name, b"/libtorch_python.so" in maps, python)
