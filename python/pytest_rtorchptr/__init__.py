"""The pytest plugin. It is outside the package, whose import brings in torch."""

from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest

MARKERS = {
    "limit_tensor_leaks": "(size=0, kinds=...): fail if more tensor memory is left alive",
    "limit_tensor_peak": "(size, kinds=...): fail if more tensor memory is alive at once",
}


def pytest_configure(config: pytest.Config) -> None:
    for name, description in MARKERS.items():
        config.addinivalue_line("markers", name + description)
    config.addinivalue_line(
        "markers", "check_copies: fail if a pinned buffer is used under a non_blocking copy"
    )


@pytest.hookimpl(hookwrapper=True, specname="pytest_runtest_call")
def pytest_runtest_call_checking_copies(item: pytest.Item) -> Generator[None, Any, None]:
    if not item.get_closest_marker("check_copies"):
        yield
        return

    from rtorchptr.cuda import check_copies

    try:
        with check_copies():
            outcome = yield
    except BufferError as races:
        if outcome.excinfo:
            outcome.excinfo[1].add_note(str(races))
        else:
            outcome.force_exception(pytest.fail.Exception(str(races), pytrace=False))


# The older kind of wrapper, since this is loaded by whatever pytest is installed.
@pytest.hookimpl(hookwrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    markers = [it for it in map(item.get_closest_marker, MARKERS) if it]
    if not markers:
        yield
        return

    from rtorchptr.memory import _markers

    try:
        checks = [
            getattr(_markers, it.name)(str(item.path), *it.args, **it.kwargs) for it in markers
        ]
    except (TypeError, ValueError) as error:
        outcome = yield
        problems = [f"{' and '.join(MARKERS)} each take a size, and kinds= if you like: {error}"]
    else:
        with ExitStack() as stack:
            verdicts = [stack.enter_context(check) for check in checks]
            outcome = yield
        problems = [] if outcome.excinfo else [line for verdict in verdicts for line in verdict()]
    if problems:
        outcome.force_exception(pytest.fail.Exception("\n".join(problems), pytrace=False))
