"""Tensor memory as metrics. It needs prometheus-client.

>>> from prometheus_client import CollectorRegistry
>>> from rtorchptr.memory.prometheus import Collector
>>> registry = CollectorRegistry()
>>> registry.register(Collector())
>>> registry.get_sample_value("rtorchptr_resident_bytes") > 0
True
"""

from collections.abc import Iterator

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ._native import stats
from ._record import devices

__all__ = ["Collector"]

_HOST = {
    "installed": "Whether the caching allocator is installed",
    "live_bytes": "Allocated for CPU tensors and not freed",
    "live_count": "The number of those blocks",
    "peak_bytes": "The most that has been live",
    "cached_bytes": "Freed, and kept for reuse",
    "foreign_bytes": "Wrapped memory that has not been released",
    "foreign_count": "The number of those blocks",
    "pending_releases": "Releases that are queued",
    "resident_bytes": "All that the process has in physical memory",
    "total_bytes": "What the machine or the cgroup has",
    "available_bytes": "What it has left",
    "limit_bytes": "The limit on live bytes",
    "resident_limit_bytes": "The limit on resident bytes",
}
# Without `install()` these would miss most tensors.
_COUNTED = "live_bytes", "live_count", "peak_bytes", "cached_bytes"
_GPU = {
    "nbytes": ("live_bytes", "Handed out by torch's allocator"),
    "cached_bytes": ("cached_bytes", "Freed, and kept for reuse"),
    "fragmented_bytes": ("fragmented_bytes", "Cached between live blocks"),
    "outside_bytes": (
        "outside_bytes",
        "In use by the context, other libraries and other processes",
    ),
}


class Collector(registry.Collector):
    """The figures of `stats()`, and those of each GPU in use. It walks no heap and starts no
    CUDA."""

    def collect(self) -> Iterator[Metric]:
        now = stats()
        for name, meaning in _HOST.items():
            if (value := getattr(now, name)) is not None and (
                now.installed or name not in _COUNTED
            ):
                yield GaugeMetricFamily(f"rtorchptr_{name}", meaning, value)
        yield CounterMetricFamily("rtorchptr_copied_bytes", "Copied on write", now.copied_bytes)
        gpus = devices.gpus()
        for field, (name, meaning) in _GPU.items():
            family = GaugeMetricFamily(f"rtorchptr_gpu_{name}", meaning, labels=["device"])
            for device, _ in gpus:
                family.add_metric([device.name], getattr(device, field))
            yield family
