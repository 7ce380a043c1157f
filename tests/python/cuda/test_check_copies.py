"""`check_copies`. Each pattern is racy unless it is told to wait. The copies finish at once."""

import io
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest
import rtorchptr as rp
import torch
from foreign import Memory, on_a_new_thread
from gpu import on_gpu, on_two_gpus


def pinned(size=64):
    return torch.zeros(size, pin_memory=True)


def send(buffer):
    return buffer.to("cuda", non_blocking=True)


def after():
    return torch.cuda.current_stream().record_event()


def spin(asked):
    while not asked.query():
        pass


def refilled_at_each_step(waits):
    buffer = pinned()
    for step in range(3):
        buffer.fill_(step)
        send(buffer)
        waits and torch.cuda.current_stream().synchronize()


def written_through_numpy(waits):
    view = (buffer := pinned()).numpy()
    send(buffer)
    waits and torch.cuda.synchronize()
    view[63] = 1


def event_recorded_before_the_copy(waits):
    buffer, early = pinned(), after()
    send(buffer)
    (after() if waits else early).synchronize()
    buffer[0] = 1


def another_stream_waited_for(waits):
    buffer, side = pinned(), torch.cuda.Stream()
    with side:
        send(buffer)
    (side if waits else torch.cuda.current_stream()).synchronize()
    buffer.add_(1)


def only_the_device_waits(waits):
    buffer, side = pinned(), torch.cuda.Stream()
    with side:
        on_gpu = send(buffer)
    torch.cuda.current_stream().wait_stream(side)
    waits and on_gpu[0].item()
    buffer.copy_(torch.ones(64))


def ring_that_is_too_short(waits):
    ring, events = pinned((2, 64)), []
    for step in range(6):
        if step >= (lag := 2 if waits else 3):
            spin(events[step - lag])
        ring[step % 2] = step
        send(ring[step % 2])
        events.append(after())


def slices_that_overlap(waits):
    buffer = rp.cuda.pinned_empty(64).zero_()
    send(buffer[:32])
    buffer[torch.arange(32 if waits else 31, 64)] = 1


def written_by_another_thread(waits):
    buffer = Memory(pinned=True, on_free=int).stock_tensor()
    send(torch.from_numpy(buffer.numpy()[8:]))
    (event := torch.Event()).record()
    on_a_new_thread(lambda: (waits and spin(event), buffer.zero_()))


def result_read_at_once(waits):
    result = torch.ones(4, device="cuda").to("cpu", non_blocking=True)
    waits and spin(torch.cuda.current_stream())
    result.sum()


def result_made_into_a_list(waits):
    (result := pinned(4)).copy_(torch.ones(4, device="cuda"), non_blocking=True)
    waits and spin(torch.accelerator.current_stream())
    result.view(2, 2)[1].tolist()


def result_overwritten(waits):
    (result := pinned(4)).copy_(torch.ones(4, device="cuda"), non_blocking=True)
    waits and after().synchronize()
    result.zero_()


def result_sent_on_another_stream(waits):
    result, side = torch.ones(4, device="cuda").to("cpu", non_blocking=True), torch.cuda.Stream()
    waits and side.wait_stream(torch.cuda.current_stream())
    with side:
        send(result)


def result_read_by_a_blocking_copy(waits):
    with torch.cuda.Stream() as side:
        result = torch.ones(4, device="cuda").to("cpu", non_blocking=True)
    waits and torch.cuda.current_stream().wait_stream(side)
    result.cuda()


def result_saved(waits):
    state = {"weight": torch.ones(4, device="cuda").to("cpu", non_blocking=True)}
    waits and torch.cuda.synchronize()
    torch.save(state, io.BytesIO())


def changed_and_put_back(waits):
    send(mask := pinned())
    waits and torch.cuda.synchronize()
    mask.fill_(1), mask.zero_()


PATTERNS = {
    result_read_by_a_blocking_copy: "does not wait for its first copy",
    result_saved: "read:    by pickling",
    changed_and_put_back: "aten::fill_",
    refilled_at_each_step: r"changed: by aten::fill_ at \S+  buffer.fill_\(step\)",
    written_through_numpy: "changed: by no operator",
    event_recorded_before_the_copy: r"buffer\[0\] = 1",
    another_stream_waited_for: "aten::add_",
    only_the_device_waits: "aten::copy_",
    ring_that_is_too_short: r"ring\[step % 2\] = step",
    slices_that_overlap: r"buffer:  \S+  buffer = rp.cuda.pinned_empty",
    written_by_another_thread: "aten::zero_",
    result_read_at_once: r"read:    by aten::sum at \S+  result.sum",
    result_made_into_a_list: "read:    by tolist",
    result_overwritten: "written: by aten::zero_",
    result_sent_on_another_stream: "does not wait for its first copy",
}


@on_gpu
@pytest.mark.parametrize("name", [it.__name__ for it in PATTERNS])
def test_a_race_is_found_on_the_first_run_and_its_mended_twin_is_not(name):
    pattern = globals()[name]
    with pytest.raises(BufferError, match=PATTERNS[pattern]), rp.cuda.check_copies():
        pattern(waits=False)
    with rp.cuda.check_copies():
        pattern(waits=True)


@on_gpu
def test_a_report_has_the_lines_of_the_copy_and_of_the_buffer_or_else_its_name():
    early = pinned()
    with pytest.raises(BufferError) as raised, rp.cuda.check_copies():
        late = torch.ones(8).pin_memory()
        for step in range(100):
            for buffer in early, late:
                buffer.numpy()[0] = step
            early.cuda(non_blocking=True)
            late.cuda(non_blocking=True)
    first, second = str(raised.value).split("A pinned buffer")[1:]
    assert f"copied:  {__file__}:" in first and "early.cuda(" in first and "().early" in first
    assert "late.cuda(" in second and "late = torch.ones(8).pin_memory()" in second


@on_gpu
def test_what_is_safe_is_not_reported():
    with rp.cuda.check_copies():
        pageable, strided, both = torch.zeros(64), pinned(), pinned()
        send(pageable), send(strided[::2]), pinned().cuda()
        pageable.add_(1), strided.add_(1)
        # torch's cache uses these again, once it has seen that their copies are over.
        for step in range(50):
            send(torch.full((64,), step).pin_memory())
        # The stream keeps these in order, and none of the rest touches an element.
        send(both).fill_(1), both.copy_(torch.ones(64, device="cuda"), non_blocking=True)
        send(both), both.numpy(), both[1:].detach().is_pinned(), torch.empty_like(both)
        both.to("meta"), both.unsafe_chunk(2)
        assert both.cuda().cpu().sum() == both.sum() == 64
        # Our own writes wait by themselves.
        send(ours := rp.cuda.pinned_empty(64).zero_())
        rp.StoragePtr(ours).fill(1)
        table = pinned((4, 4))
        table[0].copy_(torch.ones(4, device="cuda"), non_blocking=True)
        table[1:].sum(), table[torch.tensor([2])]


@on_gpu
def test_buffers_that_the_program_has_dropped_do_not_pile_up():
    target = torch.empty(1 << 20, device="cuda")
    with rp.cuda.check_copies():
        for _ in range(200):
            target.copy_(pinned(1 << 20), non_blocking=True)
        assert torch.cuda.host_memory_stats()["allocated_bytes.current"] < 100 << 20
        (memory := Memory(pinned=True)).tensor().cuda(non_blocking=True)
        memory.assert_freed()


@on_two_gpus
def test_a_wait_for_one_device_is_none_for_another():
    def run(waited_for):
        with rp.cuda.check_copies():
            (buffer := pinned()).to("cuda:1", non_blocking=True)
            torch.cuda.synchronize(waited_for), torch.cuda.default_stream(0).synchronize()
            buffer.add_(1)

    run(1)
    with pytest.raises(BufferError):
        run(0)


@on_gpu
def test_it_nests_leaves_an_error_alone_and_comes_out_again():
    stock = torch.cuda.Event.query, torch.Tensor.tolist
    with pytest.raises(BufferError, match="(?s)no operator.*aten::sum"), rp.cuda.check_copies():
        assert not torch.cuda.is_initialized()
        written_through_numpy(waits=False)
        with rp.cuda.check_copies():
            assert torch.overrides.resolve_name(torch.Tensor.tolist) == "torch.Tensor.tolist"
        with pytest.raises(KeyError) as raised, rp.cuda.check_copies():
            result_read_at_once(waits=False)
            raise KeyError
    assert "A pinned buffer was read" in raised.value.__notes__[0]
    assert torch.cuda.Event.query is stock[0] and torch.Tensor.tolist is stock[1]
    written_through_numpy(waits=False)
    with rp.cuda.check_copies():
        pass


def test_it_changes_nothing_without_a_gpu():
    model = torch.compile(lambda x: x.sin().sum(), backend="eager", fullgraph=True)
    with rp.cuda.check_copies():
        assert torch.compile(lambda x: x.tolist(), backend="eager")(torch.arange(2)) == [0, 1]
        assert model(torch.zeros(2)).tolist() == 0 and np.shape(torch.eye(2).tolist()) == (2, 2)


RACY = """
    import os, torch
    def race():
        (buffer := torch.zeros(4, pin_memory=True)).cuda(non_blocking=True)
        buffer.numpy()[0] = 1
"""


def run(code, *command):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(textwrap.dedent(RACY) + textwrap.dedent(code))
        options = {"cwd": folder, "capture_output": True, "text": True, "timeout": 120}
        done = subprocess.run([sys.executable, "-m", *command, "test_it.py"], **options)
    return done.returncode, done.stdout + done.stderr


@on_gpu
def test_the_marker_fails_a_racy_test():
    code = """
        import pytest
        @pytest.mark.check_copies
        def test_marked(): race()
        @pytest.mark.check_copies
        def test_harmless(): pass
        def test_unmarked(): race()
    """
    _, said = run(code, "pytest", "--strict-markers")
    assert "1 failed, 2 passed" in said and "test_marked - Failed: A pinned buffer" in said


@on_gpu
def test_the_option_of_run_covers_children():
    command = "rtorchptr", "run", "--check-copies"
    status, said = run("os.wait() if os.fork() else (race(), race(), os._exit(0))", *command)
    assert status == 1 and said.count("A pinned buffer was changed") == 1, said
    assert run("race(), os._exit(0)", *command)[0] == 1
    assert run("torch.zeros(4, pin_memory=True).cuda(non_blocking=True)", *command)[0] == 0
