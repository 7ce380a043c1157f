"""A fork or a Ctrl-C that falls in the first call of its kind, and a Ctrl-C at exit."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import rtorchptr as rp
import torch
from support import isolated


def fail():
    with contextlib.suppress(TypeError):
        rp.wrap(None)


CALLS = {
    "buffer": lambda: rp.wrap(memoryview(bytearray(8)), dtype=torch.int16, shape=[2, 2]),
    "array": lambda: rp.wrap(np.ones(3)[1:]),
    "view": lambda: rp.to_numpy(torch.ones(1)),
    "error": fail,
}


def in_a_child(work):
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("call", CALLS)
@isolated
def test_a_child_forked_during_another_threads_first_call_can_make_it(call):
    def trial():
        threading.Thread(target=CALLS[call]).start()
        in_a_child(lambda: (signal.alarm(10), CALLS[call]()))

    sys.setswitchinterval(1e-5)
    for _ in range(10):
        in_a_child(trial)


@pytest.mark.parametrize("call", CALLS)
@isolated
def test_ctrl_c_during_the_first_call_is_a_keyboard_interrupt(call):
    def trial(delay):
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            for _ in range(1_000_000):
                CALLS[call]()

    for delay in 2e-5, 1e-4, 5e-4:
        in_a_child(lambda delay=delay: trial(delay))


def test_ctrl_c_in_a_sources_own_code_is_not_swallowed():
    class Interrupted(bytearray):
        def __getattr__(self, name):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rp.wrap(Interrupted(4))


SERVICE = """if True:
    import itertools, os, threading, time, torch, {name} as ext
    torch.set_num_threads(1)
    x, begun = torch.ones(200, 200), threading.Event()
    def step():
        begun.set()
        while threading.main_thread().is_alive():
            x @ x
        for _ in {steps}:
            x @ x, print("exiting", flush=True)
        os.write(2, b"<whole>")
    ext.serve(step)
    begun.wait(), print("ready", flush=True)
    while True:
        time.sleep(0.1)
"""


@contextlib.contextmanager
def interrupted_service(ext, steps):
    command = sys.executable, "-c", SERVICE.format(name=ext.name, steps=steps)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, text=True, preexec_fn=restore, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            process.send_signal(signal.SIGINT)
            yield process
        finally:
            process.kill()


@pytest.mark.not_under_memcheck
def test_exit_waits_for_a_rust_thread_that_is_inside_a_model(ext):
    with interrupted_service(ext, "range(1000)") as process:
        output, errors = process.communicate(timeout=120)
    assert process.returncode == -signal.SIGINT, errors
    assert "exiting" in output and errors.endswith("<whole>")


@pytest.mark.not_under_memcheck
def test_another_ctrl_c_ends_that_wait(ext):
    with interrupted_service(ext, "itertools.count()") as process:
        for _ in range(1000):
            assert process.stdout.readline() == "exiting\n"
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == -signal.SIGINT
