"""Python exits while a daemon thread is in one of our calls, and in Python code under that."""

import pytest
from support import run_python

pytestmark = pytest.mark.not_under_memcheck

CALLS = {
    "unpickling": "queue = rp.shm.Queue(); queue.put(Slow()); queue.get()",
    "an index": "rp.wrap(bytearray(4), offset=Slow())",
    "a shape": "rp.shm.empty(stay() for _ in 'x')",
    "an attribute of a buffer": "rp.wrap(SlowBuffer(1))",
    "a warning": """
        warnings.showwarning = stay
        queue = rp.shm.Queue(capacity="1MiB")
        kept = queue.empty_tensor(200_000)
        queue.put(torch.ones(200_000))
    """,
    "a producer that exit gives up on": "rp.wrap(Slow())",
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_exit_is_clean_and_silent(call):
    done = run_python(f"""
        import sys, textwrap, threading, time, warnings, torch, rtorchptr as rp
        inside = threading.Event()

        def stay(*_, **__):
            inside.set()
            while True:
                time.sleep(0.001)

        class Slow:
            __index__ = __dlpack__ = stay
            def __reduce__(self):
                return stay, ()

        class SlowBuffer(bytearray):
            __getattr__ = stay

        class Lingers:
            # So that the thread wakes while Python is being finalised.
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        sys.modules["lingers"] = Lingers()
        code = textwrap.dedent({call!r})
        threading.Thread(target=exec, args=(code, globals()), daemon=True).start()
        assert inside.wait(60)
    """)
    assert done.stderr == ""
