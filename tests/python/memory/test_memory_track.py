import itertools
import json
import site
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import rtorchptr as rp
import torch
from hypothesis import given
from hypothesis import strategies as st
from memory_support import MIB, block, here, where
from support import isolated, run_python

memory = rp.memory
slow = pytest.mark.not_under_memcheck


def test_live_is_what_was_made_inside_and_kept_largest_first():
    a = torch.ones(1000)
    with memory.track() as report:
        small, first = a + a, here()
        torch.ones(5000)
        large, second = torch.cat([a, a]), here()
        assert report.live_bytes == 12000
    later = torch.ones(9000)
    assert [(entry.nbytes, where(entry)) for entry in report.live] == [
        (8000, second),
        (4000, first),
    ]
    assert report.live[0].address == large.data_ptr()
    del small, later
    assert [entry.alive for entry in report.live] == [True, False]


def test_the_peak_is_made_up_of_its_lines():
    with memory.track() as report:
        three, first = [torch.empty(1000) for _ in range(3)], here()
        one, second = torch.empty(2000), here()
        del three, one
        torch.empty(4000)
    assert report.peak_bytes == max(sample.nbytes for sample in report.timeline) == 20000
    assert [(it.nbytes, it.count, where(it)) for it in report.peak] == [
        (12000, 3, first),
        (8000, 1, second),
    ]


@slow
@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 999)), max_size=40))
def test_the_peak_agrees_with_a_model(steps):
    kept, peak = [], {}
    with memory.track() as report:
        for line, nbytes in steps:
            if nbytes % 3:
                code = "\n" * (line - 1) + f"torch.empty({nbytes}, dtype=torch.uint8)"
                kept.append((line, eval(code)))
            elif kept:
                del kept[nbytes % len(kept)]
            now = {line: sum(len(t) for at, t in kept if at == line) for line, _ in kept}
            peak = max(peak, now, key=lambda lines: sum(lines.values()))
    assert {share.line: share.nbytes for share in report.peak} == peak


def test_saved_tensors_and_gradients_belong_to_the_users_lines():
    model, inputs = torch.nn.Linear(100, 50, bias=False), torch.ones(7, 100)
    with memory.track() as forward:
        loss, line = model(inputs).exp().sum(), here()
    assert (forward.live[0].nbytes, where(forward.live[0])) == (7 * 50 * 4, line)
    with memory.track() as backward:
        loss.backward()
    assert [(entry.nbytes, where(entry)) for entry in backward.live] == [(20000, here(-1))]


def test_threads_that_were_already_running_are_covered():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with memory.track() as report:
            _kept, line = pool.submit(lambda: (torch.ones(10), here())).result()
    assert [where(entry) for entry in report.live] == [line]


def test_trackers_nest_and_survive_an_exception():
    with memory.track() as outer:
        _first = block(100)
        with pytest.raises(KeyError), memory.track() as inner:
            _second = block(20)
            raise KeyError
    assert (outer.live_bytes, inner.live_bytes) == (120, 20)


@slow
@pytest.mark.filterwarnings("ignore")
def test_it_works_under_coverage_and_leaves_it_working():
    coverage = pytest.importorskip("coverage").Coverage(data_file=None, include=[__file__])

    def add(a, b):
        return a + b, here()

    with coverage.collect(), memory.track() as report:
        _kept, line = add(torch.ones(3), torch.ones(3))
    assert [where(entry) for entry in report.live] == [line]
    assert line[1] in coverage.get_data().lines(__file__)


@pytest.mark.parametrize("name", ["caf\xe9.py", "\u6a21\u578b.py", "\U0001f525.py", "a\udcff.py"])
def test_any_file_name_is_read(name):
    with memory.track() as report:
        _kept = eval(compile("\ntorch.ones(3)", name, "eval"))
    assert where(report.live[0]) == (name.replace("\udcff", "\ufffd"), 2)


def test_lines_are_pythons_own_however_far_apart():
    # A call's line comes again after those of its arguments, so the steps go both ways.
    calls = [f"note({chr(10) * gap}{' ' * gap}note(0))" for gap in (0, 1, 2, 3, 31, 32, 200, 5000)]
    code, kept, lines = compile("\n".join(calls), "far.py", "exec"), [], []

    def note(_):
        lines.append(sys._getframe(1).f_lineno)
        kept.append(block(len(lines)))

    with memory.track() as report:
        exec(code, {"note": note})
    frames = [frame for entry in report.live[::-1] for frame in entry.stack]
    assert [frame.line for frame in frames if frame.file == "far.py"] == lines


def test_a_python_whose_frames_are_unknown_is_not_said_to_be_outside_python(monkeypatch):
    monkeypatch.setattr("rtorchptr.memory._report.describe.has_lines", lambda: False)
    with memory.track() as report:
        _kept = block(100)
    assert "source lines are unavailable on this Python" in str(report)


def test_a_constructor_called_from_c_has_its_own_line():
    class Model:
        def __init__(self, size):
            self.weights, self.line = torch.ones(size), here()

    with memory.track() as report:
        models = [Model(3) for _ in range(50)] + list(map(Model, [3]))
    assert {where(entry) for entry in report.live} == {models[0].line}


def test_an_installed_package_is_the_users_only_if_it_does_the_tracking():
    file, package = f"{site.getsitepackages()[0]}/service/app.py", {"torch": torch, "rp": rp}
    exec(
        compile("make = lambda: torch.ones(3)\ntrack = lambda: rp.memory.track()", file, "exec"),
        package,
    )
    with memory.track() as ours, package["track"]() as theirs:
        _kept, line = package["make"](), here()
    assert (where(ours.live[0]), where(theirs.live[0])) == (line, (file, 1))


@slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(torch.__version__ >= (2, 16), reason="this TorchScript no longer compiles")
def test_torchs_own_threads_are_counted_with_no_line():
    unit = torch.jit.CompilationUnit("""
def work(x):
    return x + x
def start(x):
    return torch.wait(torch.jit.fork(work, x))
""")
    ones = torch.ones(1000)
    with memory.track() as report:
        _kept = unit.start(ones)
    assert [(entry.nbytes, where(entry)) for entry in report.live] == [(4000, (None, None))]
    assert "outside Python" in str(report)


@slow
def test_allocating_under_a_lock_that_the_gils_holder_wants_does_not_hang():
    generator, weights, stop = torch.Generator(), torch.ones(1000), threading.Event()

    def reseed():
        while not stop.is_set():
            generator.manual_seed(0)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(1) as pool, memory.track() as report:
        pool.submit(reseed)
        drawn = [torch.multinomial(weights, 5, True, generator=generator) for _ in range(200)]
        stop.set()
    sys.setswitchinterval(interval)
    assert len(report.live) == len(drawn)


@slow
def test_a_long_run_does_not_grow_the_tracker():
    with memory.track() as report:
        before = memory.stats().resident_bytes
        for _ in range(300_000):
            torch.empty(8)
        assert memory.stats().resident_bytes - before < 2 * MIB
    assert 0 < len(report.timeline) <= 1024 and report.live == []


@slow
def test_exit_is_clean_while_a_tracker_runs():
    done = run_python("""
        import torch, rtorchptr as rp
        class Late:
            def __del__(self, ones=torch.ones):
                print(ones(2).sum().item())
        late, tracking = Late(), rp.memory.track()
        tracking.__enter__()
        kept = torch.ones(1 << 20)
    """)
    assert (done.stdout, done.stderr) == ("2.0\n", "")


@slow
def test_the_report_prints_and_saves(tmp_path):
    with memory.track() as report:
        _rows = [torch.zeros(MIB)[:4] for _ in range(2)]  # $\oops$
    (file, line), text = here(-1), str(report)
    assert f"{line}  _rows = [torch.zeros(MIB)" in text
    assert "Still alive: 8 MiB" in text
    assert "_rows[*]  views that use under 1% of their storages" in text

    report.save_json(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    assert (saved["version"], saved["live"][0]["holders"]) == (2, saved["holders"])
    where = {"file": file, "line": line, "device": "cpu", "kind": "allocated"}
    assert saved["peak"] == [{"nbytes": 8 * MIB, "count": 2, **where}]

    pytest.importorskip("matplotlib")
    report.save_plot(tmp_path / "plot.svg")
    assert r"# $\oops$" in (tmp_path / "plot.svg").read_text()


def test_every_kind_has_its_line_and_kinds_narrows_them(tmp_path):
    (tmp_path / "file").write_bytes(bytes(5000))
    data = bytearray(3000)
    with memory.track() as report, memory.track(kinds="allocated") as narrow:
        own, first = torch.empty(250), here()
        kept = [rp.shm.empty(2000, torch.uint8)]
        kept += [rp.wrap(data), rp.wrap(data), rp.wrap(own)]
        kept += [torch.empty(1000).share_memory_()]
        kept += [torch.UntypedStorage.from_file(str(tmp_path / "file"), False, 5000)]
        rp.wrap(bytearray(6000))
    found = [(it.kind, it.nbytes, it.line - first[1]) for it in report.live]
    kinds = ["allocated", "shared", "wrapped", "shared", "mapped"]
    assert found[::-1] == [(kind, 1000 * (at + 1), at) for at, kind in enumerate(kinds)]
    assert (narrow.live_bytes, narrow.peak_bytes, report.peak_bytes) == (1000, 5000, 21000)
    kept.clear()
    assert [entry.alive for entry in report.live] == [False] * 4 + [True]


@pytest.mark.parametrize("kinds", ["cuda", [], ["allocated", "pinned"]])
def test_an_unknown_kind_is_refused(kinds):
    with pytest.raises(ValueError, match="one or more of allocated, wrapped, shared, mapped"):
        memory.track(kinds=kinds)


@slow
def test_a_compiled_graph_is_charged_to_the_lines_that_it_was_made_from():
    @torch.compile(backend="eager")
    def work(x):
        first = x.repeat(4)
        return first, x.repeat(2)

    line = here(-3)[1]
    with memory.track() as report:
        _kept = work(torch.ones(1000))
    assert [(it.nbytes, it.line - line) for it in report.live[:2]] == [(16000, 0), (8000, 1)]


def test_the_peak_is_sorted_into_categories():
    with memory.track() as report:
        model = torch.nn.Linear(512, 512, bias=False)
        model(torch.ones(512)).sum().backward()
        _kept = model(torch.ones(2048, 512).detach())
    assert "Peak: 10 MiB (8 MiB activations, 1 MiB parameters, 1 MiB gradients)" in str(report)


def test_an_entry_has_its_stack_and_its_module():
    def infer():
        return model(torch.ones(10, 4)), here()

    layers = torch.nn.Linear(4, 8), torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(8, 2))
    model = torch.nn.Sequential(*layers)
    with memory.track() as report:
        (_kept, inner), outer = infer(), here()
    modules = {entry.nbytes: entry.module for entry in report.live}
    assert modules == {320: "Sequential.1.0 (Tanh)", 160: None, 80: "Sequential.1.1 (Linear)"}
    assert [where(frame) for frame in report.live[0].stack[-2:]] == [outer, inner]
    assert report.live[0].stack[-1].function.endswith(".infer")


# A tracer that raises inside an `except` block leaves that exception as the handled one for good.
@isolated
def test_an_interrupt_leaves_no_tracker_running():
    def interrupt(*_):
        if next(events) == moment:
            raise KeyboardInterrupt
        return interrupt

    # The first takes a lock of torch's, which a tracer can leave locked.
    with memory.track():
        pass
    for moment in itertools.count():  # noqa: B007
        events, before, tracer = itertools.count(), memory.stats().live_count, sys.gettrace()
        try:
            sys.settrace(interrupt)
            with memory.track():
                pass
        except KeyboardInterrupt as error:
            _kept = error, block(1)
        else:
            break
        finally:
            sys.settrace(tracer)
        assert memory.stats().live_count == before
        del _kept
    assert moment > 5
