import gc
import importlib
import os

import pytest
import rtorchptr as rp
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class Extension:
    """A test extension, imported on first use. It can be passed to an isolated test."""

    def __init__(self, name):
        self.name = name

    def __getattr__(self, function):
        if function.startswith("_"):
            raise AttributeError(function)
        return getattr(importlib.import_module(self.name), function)

    def __repr__(self):
        return f"__import__({self.name!r})"


@pytest.fixture(params=["harness", "ext_harness"], ids=["linked", "through_the_table"])
def ext(request):
    """The same extension, built on each of the two crates."""
    return Extension(request.param)


def live_owners():
    rp.flush(timeout=30)
    counters = rp.counters()
    return counters.owners_made - counters.owners_released


@pytest.fixture(autouse=True)
def every_owner_is_released():
    """Fails any test that leaves an owner behind, or releases one twice."""
    before = live_owners()
    yield
    if live_owners() != before:
        gc.collect()
    assert live_owners() == before


def pytest_collection_modifyitems(items):
    # What has been imported by now is never garbage, and would make each collection slow.
    gc.collect()
    gc.freeze()
    if os.environ.get("MEMCHECK"):
        items[:] = [item for item in items if not item.get_closest_marker("not_under_memcheck")]


def pytest_sessionfinish():
    gc.unfreeze()
