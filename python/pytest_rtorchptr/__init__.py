"""The pytest plugin. It is outside the package, whose import brings in torch."""

import gc
from collections.abc import Generator
from typing import Any

import pytest

MARKERS = {
    "limit_tensor_leaks": "(size=0): fail if the test leaves more CPU tensor memory alive",
    "limit_tensor_peak": "(size): fail if the test has more CPU tensor memory alive at once",
}


def pytest_configure(config: pytest.Config) -> None:
    for name, description in MARKERS.items():
        config.addinivalue_line("markers", name + description)


def _leaks(size: Any = 0) -> Any:
    return size


def _peak(size: Any) -> Any:
    return size


# The older kind of wrapper, since this is loaded by whatever pytest is installed.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    leaks, peak = map(item.get_closest_marker, MARKERS)
    if not leaks and not peak:
        yield
        return

    from rtorchptr.memory import _report, _track, format_size, parse_size

    try:
        most_leaked = leaks and parse_size(_leaks(*leaks.args, **leaks.kwargs))
        highest = peak and parse_size(_peak(*peak.args, **peak.kwargs))
    except (TypeError, ValueError) as error:
        outcome = yield
        problems = [f"{' and '.join(MARKERS)} each take one size: {error}"]
    else:
        with _track.tracking(str(item.path)) as report:
            outcome = yield
            # Garbage is not a leak.
            if leaks and report.live:
                gc.collect()
        problems = []
        if outcome.excinfo:
            return
        if most_leaked is not None and report.live_bytes > most_leaked:
            problems += [f"The test leaked tensors, beyond the {format_size(most_leaked)} allowed."]
            problems += [_report.describe_live(report.live)]
        if highest is not None and report.peak_bytes > highest:
            problems += [f"The test's tensors passed the {format_size(highest)} allowed."]
            problems += [_report.describe_peak(report.peak)]
    if problems:
        outcome.force_exception(pytest.fail.Exception("\n".join(problems), pytrace=False))
