"""A stored report of version 1, as one of version 2. Both are what `json` gives."""

from collections import defaultdict
from typing import Any

__all__ = ["migrate"]

Json = Any


def migrate(old: Json) -> Json:
    """The first files had only the allocator's `live`, `peak` and `timeline`. Later ones added
    `every_kind`, which is all that a child has."""
    blocks = defaultdict[object, list[Json]](list)
    for block in old.get("live", []):
        blocks[block["file"], block["line"], "allocated"].append(block)
    every = old.get("every_kind") or {
        "peak": old["peak"],
        "live": [
            some[0] | {"nbytes": sum(it["nbytes"] for it in some), "count": len(some)}
            for some in blocks.values()
        ],
        "timeline": [(it["seconds"], it["nbytes"]) for it in old["timeline"]],
    }
    live = [
        _line(it, blocks[it["file"], it["line"], it.get("kind", "allocated")])
        for it in every["live"]
    ]
    peak = [_line(it, []) for it in every["peak"]]
    peak_bytes = sum(it["nbytes"] for it in peak)
    largest = {it["seconds"]: it["largest"] for it in old.get("timeline", [])}
    return {
        "growing": [_line(it, []) for it in old.get("growing", [])],
        "peak_bytes": peak_bytes,
        "peak": peak,
        "peaks": [{"device": "cpu", "nbytes": peak_bytes, "categories": {}, "lines": peak}],
        "live_bytes": sum(it["nbytes"] for it in live),
        "live": sorted(live, key=lambda it: -it["nbytes"]),
        "timeline": [
            {"seconds": seconds, "nbytes": nbytes, "largest": largest.get(seconds, [])}
            for seconds, nbytes in every["timeline"]
        ],
        "resident": old.get("resident"),
        "has_lines": all(it.get("has_lines", True) for it in live + peak),
        "process": old.get("process"),
        "children": [migrate(it) for it in old.get("children", [])],
    }


def _line(row: Json, blocks: list[Json]) -> Json:
    named = {
        (it["path"], it["note"]): 0 for each in [row, *blocks] for it in each.get("holders", [])
    }
    holders = [
        {"path": path, "device": "cpu", "nbytes": 0, "count": 0, "note": note}
        for path, note in named
    ]
    return row | {"holders": holders, "sizes": [it["nbytes"] for it in blocks]}
