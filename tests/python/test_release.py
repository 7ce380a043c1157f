"""Releasing from other threads, at exit and across a fork."""

import os
import signal
import threading
import warnings

import numpy as np
import pytest
import rtorchptr as rp
import torch
from support import Owner, isolated, run_python, tensor_of_kind


def with_callback(callback):
    storage = rp.StoragePtr.from_data_ptr(rp.DataPtr(bytearray(4), on_free=callback))
    return rp.TensorPtr.from_storage(storage, torch.float32, 1).tensor()


@isolated
def test_a_rust_thread_drops_while_python_holds_the_gil(ext):
    owner, source = Owner(), bytearray(8)
    kept = torch.ones(2)
    kept.untyped_storage()
    tensors = [owner.tensor(), torch.from_numpy(np.frombuffer(source)), kept]
    tensors += [tensor_of_kind(kind) for kind in ("symbolic", "non-leaf", "sparse")]
    assert ext.drop_while_holding_the_gil(tensors) >= 6
    rp.flush()
    assert (owner.frees, kept._use_count(), rp.counters().pending_releases) == (1, 1, 0)
    source.clear()


def test_every_extension_shares_the_one_release_thread(ext):
    threads = set()
    tensors = [with_callback(lambda: threads.add(threading.get_native_id())) for _ in range(3)]
    ext.drop_while_holding_the_gil(tensors)
    rp.flush()
    assert len(threads) == 1 and threading.get_native_id() not in threads


def test_upgrading_on_a_rust_thread_keeps_the_python_object(ext):
    tensor = torch.ones(2)
    assert ext.upgrade_on_thread(tensor) is tensor and tensor._use_count() == 1


def test_flush_times_out_while_a_deleter_is_stuck(ext):
    proceed = threading.Event()
    ext.drop_while_holding_the_gil([with_callback(proceed.wait)])
    with pytest.raises(TimeoutError, match="pending: 1"):
        rp.flush(timeout=0.01)
    proceed.set()
    rp.flush()


@isolated
def test_flush_answers_ctrl_c(ext):
    proceed = threading.Event()
    ext.drop_while_holding_the_gil([with_callback(proceed.wait)])
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        rp.flush()
    proceed.set()


@pytest.mark.parametrize("deferred", [False, True])
def test_flush_inside_a_deleter_is_an_error(ext, deferred):
    errors, drop = [], ext.drop_while_holding_the_gil if deferred else list.clear

    def flush():
        with pytest.raises(RuntimeError) as raised:
            rp.flush()
        errors.append(str(raised.value))

    drop([with_callback(flush)])
    rp.flush()
    assert len(errors) == 1 and "inside a deleter" in errors[0]


@pytest.mark.parametrize("timeout", [-1, float("nan")])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(ValueError, match="timeout"):
        rp.flush(timeout)


def test_a_python_thread_that_floods_the_queue_helps_to_empty_it(ext):
    # The release thread is held up, so only the sender can have done the rest.
    started, proceed, owner = threading.Event(), threading.Event(), Owner()
    ext.drop_while_holding_the_gil([with_callback(lambda: (started.set(), proceed.wait()))])
    started.wait()
    pending = [ext.drop_while_holding_the_gil([owner.tensor()]) for _ in range(500)]
    proceed.set()
    rp.flush()
    assert max(pending) < 100 and owner.frees == 500


def test_many_threads_release_every_owner_once(ext):
    frees, sinks = [], [ext.Sink() for _ in range(3)]
    done = threading.Semaphore(0)

    def produce(start):
        for index in range(start, start + 500):
            tensor = with_callback(lambda index=index: (frees.append(index), done.release()))
            for sink in sinks:
                sink.send(tensor[:] if index % 2 else tensor)

    producers = [threading.Thread(target=produce, args=(start,)) for start in (0, 500, 1000)]
    for producer in producers:
        producer.start()
    for _ in range(1500):
        done.acquire()
    assert sorted(frees) == list(range(1500))


@isolated
def test_views_and_rust_copies_start_on_a_storage_at_the_same_time(ext):
    for _ in range(300):
        tensor = torch.ones(64)
        churns = [ext.Churn(tensor), ext.Churn(tensor[1:])]
        assert rp.to_numpy(tensor).sum() == 64
        assert churns[0].stop() > 0
        churns[1].stop()


@pytest.mark.not_under_memcheck
@pytest.mark.parametrize("attempt", range(3))
def test_exit_is_clean_with_live_handles_and_busy_threads(ext, attempt):
    done = run_python(f"""
        import atexit
        atexit.register(lambda: print(rp.flush(), rp.wrap(bytearray(2)).sum().item()))

        import threading, torch, {ext.name} as ext, numpy, rtorchptr as rp
        tensors = [torch.ones(9), rp.wrap(bytes(8), dtype=torch.float32), ext.owned([1.0])]
        handles = [rp.StoragePtr(tensors[0]), rp.to_numpy(tensors[1]), rp.DataPtr(on_free=int)]
        churns = [ext.Churn(tensor) for tensor in tensors]
        ext.drop_while_holding_the_gil([torch.from_numpy(numpy.ones(3)) for _ in range(5000)])

        def flush_for_ever():
            while True:
                rp.flush()
                rp.DataPtr(bytearray(1), on_free=int).close()

        threading.Thread(target=flush_for_ever, daemon=True).start()
    """)
    assert done.stdout == "None 0\n"
    assert [line for line in done.stderr.splitlines() if "torch 2.13" not in line] == []


@isolated
def test_exit_does_not_wait_for_ever_for_a_stuck_deleter(ext):
    started = threading.Event()
    ext.drop_while_holding_the_gil(
        [with_callback(lambda: (started.set(), threading.Event().wait()))]
    )
    assert started.wait(60)


@isolated
def test_a_forked_child_releases_and_copies_while_the_parent_is_busy(ext):
    warnings.simplefilter("ignore", DeprecationWarning)
    torch.set_num_threads(1)
    tensor = torch.ones(1 << 16)
    handle, churns = rp.TensorPtr(tensor), [ext.Churn(tensor) for _ in range(2)]
    for _ in range(30):
        inherited, fresh = Owner(), Owner()
        ext.drop_while_holding_the_gil([inherited.tensor()])
        if (child := os.fork()) == 0:
            signal.alarm(60)
            ext.drop_while_holding_the_gil([fresh.tensor()])
            rp.flush()
            whole = sum(ext.to_list(tensor)) == rp.to_numpy(handle).size
            os._exit(0 if whole and fresh.frees == 1 and inherited.frees <= 1 else 1)
        assert os.waitpid(child, 0)[1] == 0
        rp.flush()
        assert (inherited.frees, fresh.frees) == (1, 0)
    assert all(churn.stop() > 0 for churn in churns)


@isolated
def test_a_fork_never_inherits_cpythons_thread_list_locked(ext):
    warnings.simplefilter("ignore", DeprecationWarning)
    # Only Python holds it, so the thread makes a thread state for each upgrade.
    tensor = torch.ones(1)
    churn = ext.Churn(tensor)
    for _ in range(150):
        if (child := os.fork()) == 0:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    assert churn.stop() > 0


@isolated
def test_a_deleter_may_leave_a_tensor_in_the_release_threads_locals(ext):
    local, done = threading.local(), threading.Event()
    keep = lambda: setattr(local, "tensor", with_callback(done.set))  # noqa: E731
    ext.drop_while_holding_the_gil([with_callback(keep)])
    assert done.wait(60)


@isolated
def test_release_works_once_a_subinterpreter_has_existed(ext):
    import _testcapi

    _testcapi.run_in_subinterp("pass")
    owner = Owner()
    owner.tensor()
    assert ext.drop_while_holding_the_gil([owner.tensor()]) == 1
    rp.flush()
    assert owner.frees == 2


@isolated
def test_exit_is_clean_while_a_daemon_thread_is_in_a_deleter():
    inside = threading.Event()

    def close_for_ever():
        while True:
            rp.DataPtr(on_free=lambda: (inside.set(), threading.Event().wait(0.001))).close()

    threading.Thread(target=close_for_ever, daemon=True).start()
    assert inside.wait(60)


@pytest.mark.not_under_memcheck
def test_exit_is_clean_and_silent_while_a_daemon_thread_is_in_a_producers_code():
    done = run_python("""
        import contextlib, os, threading, time, numpy, rtorchptr as rp
        inside = threading.Event()

        class Producer:
            def __dlpack__(self, **options):
                inside.set()
                # Until exit has begun, from when any such call is turned away.
                with contextlib.suppress(SystemExit):
                    while True:
                        with contextlib.suppress(TypeError):
                            rp.wrap(object())
                        time.sleep(0.001)
                os.write(1, b"exit waited")
                return numpy.ones(1).__dlpack__(**options)

        def wrap():
            # A tensor now would be freed just as Python is finalised.
            rp.wrap(Producer()), os.write(1, b", and it gave a tensor")

        threading.Thread(target=wrap, daemon=True).start()
        assert inside.wait(60)
    """)
    assert (done.stdout, done.stderr) == ("exit waited", "")


@pytest.mark.not_under_memcheck
def test_a_thread_that_exit_waits_for_can_still_wrap_a_buffer():
    done = run_python("""
        import atexit, mmap, threading
        go = threading.Event()
        wrap = lambda: go.wait() and print(rp.wrap(mmap.mmap(-1, 2)).tolist())
        worker = threading.Thread(target=wrap, daemon=True)
        worker.start()
        atexit.register(lambda: (go.set(), worker.join()))
        import rtorchptr as rp
    """)
    assert done.stdout == "[0, 0]\n"
