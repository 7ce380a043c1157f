"""Which files count as the user's."""

import functools
import os
import site
import sys
import sysconfig
import tempfile
from pathlib import Path

import torch

__all__ = ["GRAPH_FILE", "MACHINERY", "Ranks", "is_users", "rank_of", "ranks_for"]

# An allocation belongs to the innermost frame of the lowest rank.
USER, LIBRARY, MACHINERY = range(3)
# How the name of a compiled graph's file starts. It counts as the user's, whose lines it stands
# for.
GRAPH_FILE = "<eval_with_key>"
# Prefixes of file names, of which the first that matches holds.
Ranks = list[tuple[str, int]]


@functools.cache
def _ranks() -> Ranks:
    beside = Path(__file__).parents[3]
    ours = [str(beside / name) for name in ("rtorchptr", "rtorchptr_command", "pytest_rtorchptr")]
    folders = dict.fromkeys([os.path.dirname(torch.__file__), *ours], MACHINERY)
    folders |= dict.fromkeys([*site.getsitepackages(), site.getusersitepackages()], LIBRARY)
    folders |= dict.fromkeys([sysconfig.get_path("stdlib")], MACHINERY)
    inductors = (
        os.environ.get("TORCHINDUCTOR_CACHE_DIR") or f"{tempfile.gettempdir()}/torchinductor_"
    )
    generated = ["<frozen ", "<shim>", inductors, sysconfig.get_path("scripts") + os.sep]
    others = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    folders |= dict.fromkeys(others, LIBRARY)
    longest_first = sorted(folders.items(), key=lambda item: -len(item[0]))
    return [(folder + os.sep, rank) for folder, rank in longest_first] + [
        (prefix, MACHINERY) for prefix in generated
    ]


def _package_of(file: str) -> Ranks:
    """The rule that makes the installed package with `file` in it the user's."""
    prefix, rank = next((rule for rule in _ranks() if file.startswith(rule[0])), ("", USER))
    name, separator, _ = file.removeprefix(prefix).partition(os.sep)
    return [(prefix + name + separator, USER)] if rank == LIBRARY else []


def ranks_for(users_file: str) -> Ranks:
    return _package_of(users_file) + _ranks()


def rank_of(file: str, ranks: Ranks) -> int:
    return next((rank for prefix, rank in ranks if file.startswith(prefix)), USER)


def is_users(file: str, ranks: Ranks) -> bool:
    return rank_of(file, ranks) == USER
