"""What a path says of its memory: the name that stands for it, its category and a note."""

from typing import NamedTuple

from .._native import format_size
from .paths import NATIVE, Paths, Pattern
from .records import Category

__all__ = ["IN_NATIVE", "Meaning", "in_a_cycle", "meaning_of", "views"]

IN_NATIVE = "C++, Rust or a running expression has it"
_IN_CACHE = "the cache of an lru_cache has it, as an argument or a result, until cache_clear()"
_IN_TRACEBACK = "an exception's traceback keeps the variables of its calls"
_MEMBERS: tuple[Category, ...] = "parameters", "buffers", "gradients"


class Meaning(NamedTuple):
    # The beginning of the pattern that names its row.
    row: Pattern
    category: Category | None
    notes: list[str]
    is_garbage: bool


def meaning_of(pattern: Pattern, paths: Paths) -> Meaning:
    lineage = pattern.lineage()
    row, category = _row_of(lineage)
    roles, notes, is_garbage = [it.role for it in lineage], [], False
    if pattern.origin == "cycle" and (cycle := paths.cycle(pattern.start)):
        notes, is_garbage = [in_a_cycle(*cycle)], cycle[1]
    elif pattern.origin != "variable":
        notes = [
            IN_NATIVE if lineage[0].text == NATIVE else f"no variable leads to it: {IN_NATIVE}"
        ]
    notes += [_IN_CACHE] * ("cache" in roles) + [_IN_TRACEBACK] * ("traceback" in roles)
    return Meaning(row, category, notes, is_garbage)


def _row_of(lineage: list[Pattern]) -> tuple[Pattern, Category | None]:
    """Nobody drops one part of a model, of an optimiser or of a cache, so the whole gets the
    row."""
    roles = [it.role for it in lineage]
    for at, pattern in enumerate(lineage):
        inside = [it.text for it in lineage[at + 1 : at + 3]]
        if pattern.role == "cache":
            return pattern, None
        if pattern.role == "optimiser" and inside == [".state", "[*]"]:
            return lineage[at + 2], "optimiser state"
        if pattern.role == "optimiser" and inside[:1] in ([".state"], [".param_groups"]):
            return pattern, None
        if pattern.role == "module" and {*roles[at + 1 :]} <= {"layer", *_MEMBERS}:
            return pattern, next((it for it in _MEMBERS if it == roles[-1]), None)
    return lineage[-1], None


def in_a_cycle(way_round: str, is_plain: bool) -> str:
    if is_plain:
        return f"a reference cycle that gc.collect() may free: {way_round}"
    return f"a reference cycle inside autograd: {way_round}"


def views(used: int, nbytes: int, count: int) -> str:
    if count == 1:
        return f"a view with {format_size(used)} of {format_size(nbytes)} in use"
    share = "under 1%" if used * 100 < nbytes else f"{used / nbytes:.0%}"
    return f"views that use {share} of their storages"
