"""Having another process's main thread run some code, when it next runs any Python."""

import mmap
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from .processes import Target

__all__ = ["inject"]

SECONDS = 10
_FORBIDDEN = (
    "the system forbids attaching. Allow it with `sysctl kernel.yama.ptrace_scope=0`, give a "
    "container `--cap-add SYS_PTRACE`, or detach any debugger"
)


def inject(target: Target, script: Path, path_there: str) -> None:
    """Raises `OSError`, with what to do."""
    if target.remote_python:
        call = "import sys; sys.remote_exec(int(sys.argv[1]), sys.argv[2]); print('queued: 0')"
        said = _run([target.remote_python, "-I", "-S", "-c", call, str(target.pid), path_there])
    else:
        said = _run(_gdb_command(target.pid, script))
    if re.search(r"(?m)^queued: 0$", said):
        return
    if re.search("ptrace|PermissionError", said):
        raise PermissionError(_FORBIDDEN)
    raise OSError(f"could not attach: {' '.join(said.splitlines()[-2:])}")


def _gdb_command(pid: int, script: Path) -> list[str]:
    """The thread may have been stopped inside malloc, so the code goes in pages of its own."""
    if not shutil.which("gdb"):
        raise FileNotFoundError(
            "before Python 3.14 this needs gdb. Install it, as with `apt install gdb`"
        )
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    allocate = "((long (*)(long, long, int, int, int, long)) mmap)"
    queue = "((int (*)(void *, long)) Py_AddPendingCall)"
    # In a file, since gdb then stops at the first error.
    commands = script.with_name("commands")
    commands.write_text(f"""
        attach {pid}
        sharedlibrary libpython
        sharedlibrary libc[.-]
        handle all nostop noprint pass
        set $run = (void *) &PyRun_SimpleString
        set $code = {allocate}(0, {script.stat().st_size + 1}, {access}, {flags}, -1, 0)
        restore {script} binary $code
        printf "queued: %d\\n", {queue}($run, $code)
        detach
    """)
    # torch's libraries have so many symbols that reading them would take seconds.
    settings = "auto-solib-add off", "auto-load off", "unwindonsignal on", "language c"
    options = [word for it in settings for word in ("-iex", f"set {it}")]
    return ["gdb", "-nx", "-batch", "-readnever", *options, "-x", str(commands)]


def _run(command: list[str]) -> str:
    """Ctrl-C must not reach gdb, and nor may a kill: either could leave the process inside a
    call."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        env={**os.environ, "DEBUGINFOD_URLS": ""},
        start_new_session=True,
    ) as process:
        try:
            return process.communicate(timeout=SECONDS)[0]
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)
            return process.communicate()[0] + f"\nit did not answer in {SECONDS} s"
        except KeyboardInterrupt:
            process.communicate()
            raise
