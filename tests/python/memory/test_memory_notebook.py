"""A notebook, on a real kernel; and the metrics."""

import html

import pytest
import rtorchptr as rp
from memory_support import MIB, block, installed  # noqa: F401

pytestmark = pytest.mark.not_under_memcheck


def test_a_cell_is_tracked_and_results_show_as_pages():
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import run_kernel

    def run(cell):
        outputs = []
        kernel.execute_interactive(
            cell, output_hook=lambda it: outputs.append(it["content"]), timeout=100
        )
        return [it for it in outputs if "data" in it or "traceback" in it]

    with run_kernel(kernel_name="python3") as kernel:
        run("import asyncio, torch, rtorchptr as rp\n%load_ext rtorchptr")
        run("def make():\n    return torch.ones(1 << 20)")
        [shown] = run(
            "%%rtorchptr found\nkept = [make()]\nmore = torch.ones(1 << 19)\nawait asyncio.sleep(0)"
        )
        text, page = shown["data"]["text/plain"], html.unescape(shown["data"]["text/html"])
        assert "Cell In[2]:2  return torch.ones(1 << 20)" in text, text
        assert "Cell In[3]:3  more = " in text and "held by kept[0]" in text, text
        assert page.startswith("<iframe sandbox") and "Cell In[2]:2" in page
        assert run("found.live_bytes >> 20")[0]["data"]["text/plain"] == "6"
        [shown] = run("rp.memory.snapshot()")
        assert "kept[0]" in shown["data"]["text/html"] and "4 MiB" in shown["data"]["text/plain"]
        [error] = run("rp.memory.explain_out_of_memory(); torch.empty(1 << 58)")
        assert "Who holds the memory" in "".join(error["traceback"])


def test_the_collector_gives_the_figures_of_stats(installed):  # noqa: F811
    prometheus = pytest.importorskip("prometheus_client")
    from rtorchptr.memory.prometheus import Collector

    (registry := prometheus.CollectorRegistry()).register(Collector())
    _kept, before = [], registry.get_sample_value("rtorchptr_live_bytes")
    _kept.append(block(MIB))
    assert registry.get_sample_value("rtorchptr_live_bytes") == before + MIB
    rp.memory.set_limit("1 TiB", resident="1 TiB")
    shown = prometheus.generate_latest(registry).decode()
    assert all(f"rtorchptr_{it}" in shown for it in dir(rp.memory.Stats) if it[0] != "_")
    rp.memory.uninstall()
    assert registry.get_sample_value("rtorchptr_live_bytes") is None
