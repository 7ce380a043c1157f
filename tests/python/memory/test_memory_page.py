"""The page, in a real browser."""

import shutil

import pytest
from memory_support import run_script

sync_api = pytest.importorskip("playwright.sync_api")
pytestmark = [
    pytest.mark.not_under_memcheck,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]
NASTY = '</script>"><img src=x onerror=a>'
SCRIPT = f"""
    import sys; sys.path.append("site-packages"); import server
    layer = type({NASTY!r}, (torch.nn.Linear,), {{}})(1024, 1024)
    state = {{{NASTY!r}: [], "table": torch.ones(1 << 18)}}
    def handle():
        state[{NASTY!r}].append(layer(torch.ones(256, 1024)))  # \x1b[2J
    for _ in range(20):
        server.serve(handle, 25), time.sleep(0.01)
"""


def test_it_draws_zooms_searches_and_folds_and_names_stay_text(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/server.py").write_text(
        "def serve(f, n): serve(f, n - 1) if n else f()"
    )
    assert "\x1b" not in run_script(tmp_path, SCRIPT, "--html", "out.html")[1]
    with sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        problems, requests = [], []
        page.on("pageerror", lambda it: problems.append(it))
        page.on("console", lambda it: problems.append(it.text))
        page.on("request", lambda it: requests.append(it.url))
        page.goto((tmp_path / "out.html").as_uri())

        def texts(selector):
            return page.locator(selector).all_inner_texts()

        assert texts(".tree summary code")[:2] == ["state", f"[{NASTY!r}][*]"]
        assert page.locator(".tree code", has_text=".grad_fn").is_visible()
        page.click(".tree summary")
        assert page.locator(".tree code", has_text=".grad_fn").is_hidden()
        legend = texts(".u-legend .u-label")
        assert {"resident", "cached"} < {*legend} and any(NASTY in it for it in legend)
        page.select_option(".timeline select", "category")
        assert {"activations", "parameters"} < {*texts(".u-legend .u-label")}

        assert texts(".box.library") == ["server.py"] and any(
            NASTY in it for it in texts(".box.module")
        )
        page.uncheck(".flames [type=checkbox]")
        assert len(texts(".box.library")) == 26
        page.fill(".flames [type=search]", "HANDLE")
        assert texts(".flames output") == ["40 MiB found"] and texts(".box.found") == [
            "handle  script.py:6"
        ]
        before = page.locator(".box.module").bounding_box()["width"]
        page.click(".box.module")
        assert page.locator(".box.module").bounding_box()["width"] > 2 * before
        page.click(".box.above >> nth=0")
        assert page.locator(".box.module").bounding_box()["width"] == before
        assert not problems and len(requests) == 1 and not page.locator("img").count()
