"""`rtorchptr run` through children, signals and limits, and the files that it leaves."""

import json
import re
import shutil
import signal
import subprocess
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import pytest
from memory_support import MIB, run_script
from rtorchptr.memory import Held
from rtorchptr.memory._record.records import Site
from rtorchptr.memory._report import saved as _saved
from rtorchptr.memory._report import text as _text
from rtorchptr.memory._report import words
from rtorchptr.memory._report.earlier import Earlier

pytestmark = pytest.mark.not_under_memcheck
STORED = Path(__file__).parent / "stored"


def saved(folder):
    return json.loads((folder / "out.json").read_text())


def test_the_parts_add_up_to_what_is_resident(tmp_path):
    script = """
        import mmap
        allocated, untouched = torch.ones(1 << 20), torch.empty(1 << 24)
        wrapped, shared = rp.wrap(bytearray(b"1") * (2 << 20)), rp.shm.empty(3 << 18).fill_(1)
        open("file", "wb").write(bytes(5 << 20))
        pages = mmap.mmap(os.open("file", os.O_RDWR), 0)
        mapped = torch.frombuffer(pages, dtype=torch.uint8).add_(1)
    """
    _, report = run_script(tmp_path, script, "--json", "out.json")
    resident = saved(tmp_path)["resident"]
    found = {
        it["kind"]: (it["nbytes"] / MIB, round(it["resident_bytes"] / MIB))
        for it in resident["kinds"]
    }
    assert [found[kind] for kind in ["wrapped", "shared", "mapped"]] == [(2, 2), (3, 3), (5, 5)]
    assert found["allocated"][0] == 68 and 4 <= found["allocated"][1] < 10
    parts = words.resident_parts(_saved.load(tmp_path / "out.json").resident)
    assert sum(nbytes for nbytes, _ in parts) == resident["nbytes"]
    assert re.search(r"5 MiB  mapped +also held by pages\n", report), report


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_child_has_a_section_and_shared_memory_counts_once(tmp_path, method):
    script = f"""
        cache = []
        def work(table):
            cache.extend([table, torch.ones(1 << 20)])
        if __name__ == "__main__":
            table = rp.shm.empty(1 << 21)
            child = torch.multiprocessing.get_context({method!r}).Process(target=work, args=[table])
            child.start(), child.join()
    """
    status, report = run_script(tmp_path, script, "--json", "out.json")
    (child,) = saved(tmp_path)["children"]
    (row,) = (row for row in child["live"] if row["kind"] == "allocated")
    assert (status, row["line"], row["holders"][0]["path"]) == (0, 4, "cache[1]"), report
    assert f"Process {child['process']['pid']}, " in report
    assert "12 MiB in tensors on the CPU, of which 8 MiB is shared" in report


def test_sigusr1_writes_a_report_and_sigterm_the_last(tmp_path):
    script = """
        def main():
            first = torch.ones(1 << 20)
            os.kill(os.getpid(), signal.SIGUSR1)
            while "held by" not in open("/proc/self/fd/2").read():
                time.sleep(0.01)
            second = torch.ones(1 << 21)
            os.kill(os.getpid(), signal.SIGTERM)
            print("not reached")
        main()
    """
    status, report = run_script(tmp_path, script, "--json", "out.json")
    early, late = report.split("stopped by SIGTERM")
    assert status == -signal.SIGTERM and "Still alive: 4 MiB" in early and "not reached" not in late
    assert "held by main().second" in late and saved(tmp_path)["live_bytes"] == 12 * MIB


def test_the_json_is_whole_and_recent_after_sigkill(tmp_path):
    script = """
        import json, pathlib
        kept, out = [], pathlib.Path("out.json")
        for count in range(1, 3):
            kept.append(torch.ones(1 << 20))
            while not out.exists() or json.loads(out.read_text())["live_bytes"] != count << 22:
                time.sleep(0.001)
        while "kept[*]" not in out.read_text():
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert run_script(tmp_path, script, "--json", "out.json")[0] == -signal.SIGKILL
    shown = _text.text(_saved.load(tmp_path / "out.json"))
    assert ", running" in shown and "Still alive: 8 MiB" in shown and "held by kept[*]" in shown


def test_a_limit_on_resident_memory_sees_what_the_allocator_does_not(tmp_path):
    script = """
        print(rp.memory.stats().resident_bytes)
        if os.path.exists("grow"):
            kept = bytearray(b"1") * (200 << 20)
            time.sleep(60)
    """
    limit = str(int(run_script(tmp_path, script)[1].split()[0]) + 100 * MIB)
    (tmp_path / "grow").touch()
    status, report = run_script(tmp_path, script, "--limit-resident", limit)
    assert status == 1 and "OutOfMemoryError: resident memory has reached" in report


def test_a_module_is_run_as_python_would(tmp_path):
    script = "\nimport sys; kept = torch.ones(256); print(__name__, __spec__.name, sys.argv[0])"
    status, report = run_script(tmp_path, script, "-m", name="script")
    assert status == 0 and report.startswith(f"__main__ script {tmp_path}/script.py\n")
    assert "script.py:2" in report and "held by kept" in report
    status, report = run_script(tmp_path, script, "-m", name="absent.too")
    assert status == 2 and "no module named absent.too" in report


def test_a_report_of_the_first_version_is_shown(capsys, tmp_path):
    assert _saved.main(STORED / "report-1.json", None) == 0
    assert capsys.readouterr().out.split("\n")[3:7] == [
        "Still alive: 2 MiB",
        "       2 MiB in 2     train.py:2",
        "                      held by kept[0]: a view with 16 bytes of 1 MiB in use",
        "                      held by kept[1]: a view with 16 bytes of 1 MiB in use",
    ]
    assert _saved.main(STORED / "report-1.json", tmp_path / "page.html") == 0
    assert "train.py:3" in (tmp_path / "page.html").read_text()


def test_a_full_report_of_the_first_version_is_migrated_whole():
    old = json.loads((STORED / "report-1-full.json").read_text())
    new = json.loads(_saved.dumps(_saved.load(STORED / "report-1-full.json")))
    for was, now in zip([old, *old["children"]], [new, *new["children"]], strict=True):
        assert (now["version"], now["resident"], now["process"]) == (
            2,
            was["resident"],
            was["process"],
        )
        every = was["every_kind"]
        assert [[it["seconds"], it["nbytes"]] for it in now["timeline"]] == every["timeline"]
        rows = was["growing"] + every["peak"] + every["live"]
        for row, line in zip(
            rows, now["growing"] + now["peaks"][0]["lines"] + now["live"], strict=True
        ):
            holders = {(it["path"], it["note"]) for it in row.pop("holders")}
            assert holders <= {(it["path"], it["note"]) for it in line["holders"]}
            assert all(line[key] == row[key] for key in row.keys() - {"has_lines"})
    sizes = sorted(size for line in new["live"] for size in line["sizes"])
    assert sizes == sorted(it["nbytes"] for it in old["live"])
    assert new["timeline"][-1]["largest"][0].items() >= old["timeline"][-1]["largest"][0].items()


def test_a_report_of_the_second_version_is_shown_whole():
    stored = STORED / "report-2.json"
    document = _saved.load(stored)
    assert json.loads(_saved.dumps(document)).items() >= json.loads(stored.read_text()).items()
    assert "held by kept[*]: views that use under 1% of their storages" in _text.text(document)


def test_growth_outlasts_a_quiet_spell_and_is_seen_outside_tensors(tmp_path):
    script = """
        kept, texts = [], []
        for _ in range(40):
            kept.append(torch.ones(1 << 16))
            time.sleep(0.01)
        for _ in range(100):
            texts.append(b"a" * (1 << 20))
            time.sleep(0.02)
    """
    _, report = run_script(tmp_path, script)
    assert re.match(
        r"Growing steadily:\n.*script.py:4.*\n.*kept.*\n.*/s +outside tensors", report
    ), report


def test_a_small_leak_among_large_temporaries_of_its_own_line_is_found_by_its_holder():
    site, earlier = Site("train.py", 7, "cpu", "allocated"), Earlier()
    for seconds, temporaries in (2, 90), (3, 10), (4.5, 70), (7, 80):
        sizes = {"state[*]": 500, "loss.grad_fn": temporaries, "seen[*]": seconds}
        rows = [Held(path, "cpu", int(size * MIB), 1) for path, size in sizes.items()]
        earlier.add(
            SimpleNamespace(seconds=seconds, holders=rows, by_site={site: rows}, categories={})
        )
    assert earlier.growing([]) == [(site, MIB, rows[2:])]
    assert earlier.growing([(site, 5.0)]) == [(site, 5.0, rows[2:])]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b'{"version": 9}', "has version 9"),
        *[(it, "not a report") for it in [b"", b"\x89PNG", b"[]", b'{"version": 1}', b"[" * 10**5]],
        (b'{"version": 2, "holders": [{"path": 3}]}', "not a report"),
        (b'{"version": 1, "timeline": [], "live": [], "peak": [{"nbytes": "x"}]}', "not a report"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_not_a_report_gets_one_line(contents, cause, capsys, tmp_path):
    if contents is not None:
        (tmp_path / "file").write_bytes(contents)
    assert _saved.main(tmp_path / "file", None) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("reader", ["html.parser", "chromium"])
def test_the_page_needs_nothing_and_names_stay_text(reader, tmp_path):
    if reader == "chromium" and not shutil.which("chromium"):
        pytest.skip("needs chromium")
    nasty = '</script>"><img src=x onerror=a>'
    script = f"""
        layer = type({nasty!r}, (torch.nn.ReLU,), {{}})()
        kept = {{{nasty!r}: layer(torch.ones(1 << 20))}}  # \x1b[2J
    """
    assert "\x1b" not in run_script(tmp_path, script, "--html", "out.html")[1]
    html = (tmp_path / "out.html").read_text()
    if reader == "chromium":
        options = "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/profile", "--dump-dom"
        html = subprocess.check_output(["chromium", *options, tmp_path / "out.html"], text=True)
    page = Page(html)
    assert not {"script", "img", "link"} & page.tags and not {"src", "href"} & page.attributes
    assert {"svg", "table"} <= page.tags and f"held by kept[{nasty!r}]" in page.text
    assert page.text.count(nasty) >= 4
