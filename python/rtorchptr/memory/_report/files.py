"""Writing a report to a file, which harms no other."""

import os
import re
import shutil
from pathlib import Path

__all__ = ["PAGE_START", "can_be_replaced", "check", "write"]

PAGE_START = '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n'
# How each version's JSON and page start. An empty file has nothing to lose.
_OURS = re.compile(
    rb'\Z|\{"version": \d+, "(live_bytes|growing|devices)": |%b.*\n<title>Tensor memory<'
    % re.escape(PAGE_START.encode())
)

File = str | os.PathLike[str]


def can_be_replaced(path: File) -> bool:
    """A device or a pipe can only be written to, and so can the log that `/dev/stdout` may lead
    to."""
    is_stream = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return not is_stream and (os.path.isfile(path) or not os.path.exists(path))


def check(path: File) -> None:
    """Raises `OSError` unless a report may be written there."""
    if os.path.isfile(path) and can_be_replaced(path):
        with open(path, "rb") as file:
            if not _OURS.match(file.read(1024)):
                raise FileExistsError(f"{path} is not a report, so it is kept. Choose another name")


def write(path: File, contents: str) -> None:
    """Whenever this is killed, the file has the old contents or the new."""
    data = contents.encode(errors="replace")
    if not can_be_replaced(path):
        with open(path, "ab") as stream:
            stream.write(data)
        return
    check(path)
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".rtorchptr-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb") as file:
            if real.exists():
                shutil.copymode(real, draft)
            file.write(data)
        draft.replace(real)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
