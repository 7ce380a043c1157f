"""Saved reports: opening old ones, comparing two, and harming no other file."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import rtorchptr as rp
from memory_support import MIB, block, command, run_script
from rtorchptr.memory._report import saved
from rtorchptr.memory._report.text import text

pytestmark = pytest.mark.not_under_memcheck
STORED = Path(__file__).parent / "stored"


def has_all_of(new, old):
    if isinstance(old, dict):
        return all(has_all_of(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(has_all_of, new, old))
    return new == old


def test_a_report_of_the_first_version_is_shown(capsys, tmp_path):
    assert command("report", STORED / "report-1.json") == 0
    assert capsys.readouterr().out.split("\n")[3:7] == [
        "Still alive: 2 MiB",
        "       2 MiB in 2     train.py:2",
        "                      held by kept[0]: a view with 16 bytes of 1 MiB in use",
        "                      held by kept[1]: a view with 16 bytes of 1 MiB in use",
    ]
    assert command("report", STORED / "report-1.json", "--html", tmp_path / "page.html") == 0
    assert "train.py:3" in (tmp_path / "page.html").read_text()


def test_a_full_report_of_the_first_version_is_migrated_whole():
    old = json.loads((STORED / "report-1-full.json").read_text())
    new = json.loads(saved.dumps(saved.load(STORED / "report-1-full.json")))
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
    document = saved.load(stored)
    assert has_all_of(json.loads(saved.dumps(document)), json.loads(stored.read_text()))
    assert "held by kept[*]: views that use under 1% of their storages" in text(document)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "No such file"),
        (b'{"version": 9}', "has version 9"),
        (b'{"version": 2,\n "holders": [}', "line 2 column 14"),
        *[(it, "not a report") for it in [b"", b"\x89PNG", b"[]", b'{"version": 1}', b"[" * 10**5]],
        (b'{"version": 2, "holders": [{"path": 3}]}', "not a report"),
        (b'{"version": 1, "timeline": [], "live": [], "peak": [{"nbytes": "x"}]}', "not a report"),
        (3 << 30, "over 512 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_not_a_report_gets_one_line(contents, cause, capsys, tmp_path):
    if contents is not None:
        with open(tmp_path / "file", "wb") as file:
            file.truncate(contents) if isinstance(contents, int) else file.write(contents)
    assert command("report", tmp_path / "file") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_that_an_editor_has_saved_is_the_same(encoding, tmp_path):
    indented = json.dumps(json.loads((STORED / "report-2.json").read_text()), indent=2)
    (tmp_path / "file").write_text(indented, encoding=encoding, newline="\r\n")
    assert saved.load(tmp_path / "file") == saved.load(STORED / "report-2.json")


def test_two_snapshots_or_reports_are_compared_by_holder(tmp_path, capsys):
    cache = [block(MIB)]
    rp.memory.snapshot().save_json(tmp_path / "a")
    cache += [block(MIB), block(MIB)]
    rp.memory.snapshot().save_json(tmp_path / "b")
    assert command("diff", tmp_path / "a", tmp_path / "b") == 0
    heading, row = capsys.readouterr().out.splitlines()
    assert heading.startswith("cpu  +2 MiB") and row.split()[0] == "+2" and row.endswith("cache[*]")
    assert command("report", tmp_path / "a", "--html", tmp_path / "a") == 1
    assert command("diff", STORED / "report-1.json", STORED / "report-2.json") == 0
    assert "+1 MiB  kept[*]" in capsys.readouterr().out


def test_only_a_report_is_replaced_and_it_keeps_its_mode(tmp_path):
    found, path = rp.memory.snapshot(), tmp_path / "out"
    for contents in "print('training')", '{"version": 1, "lr": 0.1}', "<!DOCTYPE html><p>Mine":
        path.write_text(contents)
        with pytest.raises(FileExistsError, match="not a report"):
            found.save_json(path)
        assert path.read_text() == contents
    path.write_bytes((STORED / "report-1.json").read_bytes())
    path.chmod(0o600)
    found.save_html(path), found.save_json(path), found.save_json(path)
    assert path.stat().st_mode & 0o777 == 0o600 and os.listdir(tmp_path) == ["out"]


def test_a_script_that_is_taken_for_the_report_is_kept(tmp_path):
    status, said = run_script(tmp_path, "\nprint('ran')", "--json", "script.py", name="config.json")
    assert status == 2 and "not a report" in said and "ran" in (tmp_path / "script.py").read_text()


def test_a_script_that_closes_every_descriptor_keeps_its_files_clean(tmp_path):
    script = """
        os.closerange(3, 256)
        files = [open(f"data{it}", "w") for it in range(32)]
    """
    assert "Still alive" in run_script(tmp_path, script)[1]
    assert {it.stat().st_size for it in tmp_path.glob("data*")} == {0}


def test_accents_where_pythons_encoding_is_ascii_and_a_closed_pipe(tmp_path):
    (folder := tmp_path / "études").mkdir()
    (folder / "job.py").write_text("import torch\nkept = torch.ones(9)  # café", encoding="utf-8")
    plain = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    both = "rtorchptr run --json out job.py 2>/dev/null && rtorchptr report out | true"
    done = subprocess.run(both, shell=True, cwd=folder, env=plain, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert saved.load(folder / "out").live[0].source.endswith("# café")
