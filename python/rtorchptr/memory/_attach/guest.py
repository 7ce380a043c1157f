"""What runs in the other process, which may have another version of rtorchptr.

It is sent as text, with a call of `start` after it. That runs between two instructions of the main
thread, where `torch.compile` or a signal's handler could break in, so it only starts a thread.
"""

import _thread
import atexit
import os
import sys


def start(folder: str) -> None:
    try:
        # Whoever removes the ticket first decides whether anything happens.
        os.unlink(f"{folder}/ticket")
        busy = _thread.allocate_lock()
        busy.acquire()
        _thread.start_new_thread(_answer, (folder, busy))
    except (OSError, RuntimeError):
        return


def _answer(folder: str, busy: "_thread.LockType") -> None:
    def wait() -> None:
        """Python must not end under a walk of its heap. A forked child has no such thread."""
        if os.getpid() == pid:
            busy.acquire()

    pid = os.getpid()
    atexit.register(wait)
    try:
        if getattr(sys.modules["torch"].__spec__, "_initializing", False):
            raise ImportError("it is still importing torch")
        from rtorchptr.memory import snapshot

        snapshot().save_json(f"{folder}/snapshot.json")
    except Exception as error:
        try:
            with open(f"{folder}/draft", "w", encoding="utf-8", errors="replace") as file:
                file.write(f"{type(error).__name__}: {error}")
            os.rename(f"{folder}/draft", f"{folder}/error")
        except OSError:
            return
    finally:
        busy.release()
        atexit.unregister(wait)
