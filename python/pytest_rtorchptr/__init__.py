"""The pytest plugin. It is outside the package, whose import brings in torch."""

import gc
from collections.abc import Generator
from typing import Any

import pytest

MARKERS = {
    "limit_tensor_leaks": "(size=0, every_kind=False): fail if more tensor memory is left alive",
    "limit_tensor_peak": "(size, every_kind=False): fail if more tensor memory is alive at once",
}


def pytest_configure(config: pytest.Config) -> None:
    for name, description in MARKERS.items():
        config.addinivalue_line("markers", name + description)


def _leaks(size: Any = 0, *, every_kind: bool = False) -> tuple[Any, bool]:
    return size, every_kind


def _peak(size: Any, *, every_kind: bool = False) -> tuple[Any, bool]:
    return size, every_kind


def _from_the_test(rows: list[Any]) -> list[Any]:
    """Cuts from each stack the frames by which pytest called the test."""
    for stack in (stack for row in rows for stack in row["stacks"]):
        own = [at for at, (file, *_) in enumerate(stack["frames"]) if "/_pytest/" in file]
        del stack["frames"][: max(own, default=-1) + 1]
    return rows


# The older kind of wrapper, since this is loaded by whatever pytest is installed.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    leaks, peak = map(item.get_closest_marker, MARKERS)
    if not leaks and not peak:
        yield
        return

    from rtorchptr.memory import _track, format_size, parse_size
    from rtorchptr.memory._report import document, text

    try:
        left, all_left = _leaks(*leaks.args, **leaks.kwargs) if leaks else (0, False)
        high, all_high = _peak(*peak.args, **peak.kwargs) if peak else (0, False)
        most_leaked, highest = parse_size(left), parse_size(high)
    except (TypeError, ValueError) as error:
        outcome = yield
        problems = [f"{' and '.join(MARKERS)} each take one size: {error}"]
    else:
        with _track.tracking(str(item.path)) as report:
            outcome = yield
            # Garbage is not a leak.
            if leaks and report.all_live:
                gc.collect()
        problems = []
        if outcome.excinfo:
            return
        findings, live = report._findings(), report.all_live if all_left else report.live
        if leaks and sum(entry.nbytes for entry in live) > most_leaked:
            problems += [f"The test leaked tensors, beyond the {format_size(most_leaked)} allowed."]
            problems += text.section("Still alive", _from_the_test(document.live_rows(live)))
        if peak and (report.all_peak_bytes if all_high else report.peak_bytes) > highest:
            problems += [f"The test's tensors passed the {format_size(highest)} allowed."]
            rows = document.peak_rows(findings, {}, all_high)
            problems += text.section("Peak", _from_the_test(rows))
    if problems:
        outcome.force_exception(pytest.fail.Exception("\n".join(problems), pytrace=False))
