"""`rtorchptr run` through children, signals and limits."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from memory_support import MIB, run_script
from rtorchptr.memory import Held
from rtorchptr.memory._record.growth import growing
from rtorchptr.memory._record.records import Site
from rtorchptr.memory._report import saved as _saved
from rtorchptr.memory._report import text as _text
from rtorchptr.memory._report import words
from rtorchptr.memory._report.earlier import Earlier

pytestmark = pytest.mark.not_under_memcheck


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


@pytest.mark.parametrize(
    ("sizes", "grows"),
    [
        ([*range(1, 100)], True),
        ([1 + it // 20 for it in range(100)], True),
        ([*range(1, 50), *[0] * 200], True),
        ([*range(1, 50)] * 2, False),
        ([*range(1, 50)] * 4, False),
        ([*range(1, 20), *[20] * 50], False),
    ],
    ids=["a leak", "in steps", "inside main", "two requests", "four requests", "a full cache"],
)
def test_what_counts_as_growth(sizes, grows):
    series = [(at, it * MIB) for at, it in enumerate(sizes)]
    findings = SimpleNamespace(histories=lambda: {"line": series})
    assert bool(growing(findings)) == grows


def test_growth_in_tensors_from_numpy_names_their_holder(tmp_path):
    script = """
        import numpy; kept = []
        for _ in range(100):
            kept.append(torch.from_numpy(numpy.ones(1 << 17)))
            time.sleep(0.02)
    """
    _, report = run_script(tmp_path, script)
    assert re.match(
        r"Growing steadily:\n.*outside torch's allocator\n +held by kept\[\*\]", report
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


@pytest.mark.parametrize("launcher", ["torchrun", "accelerate"])
def test_a_launchers_ranks_are_followed_folded_and_the_odd_one_comes_first(tmp_path, launcher):
    if not shutil.which(launcher, path=os.path.dirname(sys.executable)):
        pytest.skip(f"needs {launcher}")
    job = "import os, torch\nkept = torch.ones((12 if os.environ.get('RANK') == '2' else 6) << 20)"
    (tmp_path / "job.py").write_text(job)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = (
        ["--nproc-per-node=3", "--master-addr=127.0.0.1", f"--master-port={port}"]
        if launcher == "torchrun"
        else ["launch", "--cpu"]
    )
    done = subprocess.run(
        ["rtorchptr", "run", launcher, *options, "job.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    headings = re.findall(r"(?m)^(?:Process|Each).*", done.stderr)
    assert done.returncode == 0 and "24 MiB  kept" in done.stderr, done.stderr
    if launcher == "torchrun":
        assert re.match(r"Process \d+, rank 2, at its end, unlike the others", headings[0])
        assert re.match(r"Each of 2 like processes \(\d+, rank 0; \d+, rank 1\)", headings[1])
        assert len(headings) == 2 and "96 MiB in tensors on the CPU" in done.stderr


def test_a_child_keeps_its_own_sitecustomize_and_one_without_torch_loads_none(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.is_customised = True")
    script = """
        import subprocess, sys
        os.environ["PYTHONPATH"] += os.pathsep + os.getcwd()
        plain = "import sys, importlib.util as u; u.find_spec('torch')"
        plain += "; print(sys.is_customised, 'torch' in sys.modules)"
        subprocess.run([sys.executable, "-c", plain])
        ours = "import rtorchptr as rp; kept = rp.shm.empty(1 << 20)"
        subprocess.run([sys.executable, "-c", ours])
    """
    _, report = run_script(tmp_path, script)
    assert report.startswith("True False\n") and "4 MiB  kept" in report, report


def test_each_rank_has_a_file_of_its_own(tmp_path):
    for rank in 0, 1:
        script = f"\nkept = torch.ones({rank + 1} << 20)"
        run_script(tmp_path, script, "--json", "out.json", before=f"os.environ['RANK'] = '{rank}'")
    sizes = [_saved.load(tmp_path / it).live_bytes for it in ("out.json", "out.rank1.json")]
    assert sizes == [4 * MIB, 8 * MIB]


def test_a_worker_that_grows_by_copy_on_write_is_named_and_an_idle_one_is_not(tmp_path):
    script = """
        names = [f"{it:0200}" for it in range(400_000)]
        for reads in False, True:
            if not (pid := os.fork()):
                kept = torch.ones(1 << 20) if not reads else sum(map(len, names))
                os._exit(0)
            os.waitpid(pid, 0)
    """
    _, report = run_script(tmp_path, script, "--json", "out.json")
    idle, reader = (it["copied_bytes"] for it in saved(tmp_path)["children"])
    assert idle == 0 and reader > 90 * MIB and report.count("by copy on write") == 1, report


def test_a_child_that_was_killed_is_not_said_to_be_running(tmp_path):
    script = """
        import glob, json
        folder = json.loads(os.environ["RTORCHPTR_RUN"])["folder"]
        if not (pid := os.fork()):
            kept = torch.ones(1 << 20)
            while not glob.glob(folder + "/*.json"):
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)
        os.waitpid(pid, 0)
    """
    assert "worker, as last seen before it was stopped" in run_script(tmp_path, script)[1]


@pytest.mark.parametrize("library", ["CDLL", "PyDLL"], ids=["without the GIL", "with it"])
def test_sigterm_ends_a_process_that_is_stuck_and_the_script_sees_no_handler(tmp_path, library):
    script = f"""
        import ctypes, subprocess
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        kept, mutex = torch.ones(1 << 20), ctypes.create_string_buffer(64)
        subprocess.Popen(f"sleep 0.3; kill {{os.getpid()}}", shell=True)
        lock = ctypes.{library}(None).pthread_mutex_lock
        lock(mutex), lock(mutex)
    """
    status, report = run_script(tmp_path, script)
    assert status == -signal.SIGTERM and (library == "PyDLL" or "4 MiB  kept" in report), report


def test_any_other_program_is_started_as_a_child(tmp_path):
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n{sys.executable} script.py\nexit 3")
    (tmp_path / "job.sh").chmod(0o755)
    status, report = run_script(tmp_path, "\nkept = torch.ones(1 << 20)", name="./job.sh")
    assert status == 3 and "4 MiB  kept" in report, report
