"""An aarch64 machine under qemu-user, with enough of a processor for torch to start."""

import functools
import os
import shlex
import shutil
from pathlib import Path

from common import ROOT, require

# qemu looks here first for any file that a program opens.
PREFIX = ROOT / "target/arm/root"
# Where Debian's cross compiler has the C library.
LIBRARIES = "/usr/aarch64-linux-gnu/lib"
# A Neoverse N1, as in Graviton 2 and Ampere Altra.
CPU, MIDR = "neoverse-n1", "0x00000000414fd0c1"
CPUINFO = """\
processor\t: {number}
Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x4
CPU part\t: 0xd0c
CPU revision\t: 1

"""


def _write(name: str, text: str) -> None:
    (path := PREFIX / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@functools.cache
def command() -> list[str]:
    """What goes in front of a program's own command."""
    # torch crashes at import if these describe the host's processor.
    numbers = range(os.cpu_count() or 1)
    _write("proc/cpuinfo", "".join(CPUINFO.format(number=number) for number in numbers))
    for number in numbers:
        _write(f"sys/devices/system/cpu/cpu{number}/regs/identification/midr_el1", f"{MIDR}\n")
    if not (PREFIX / "lib").is_symlink():
        (PREFIX / "lib").symlink_to(LIBRARIES)
    return [require("qemu-aarch64", "qemu-user"), "-cpu", CPU, "-L", str(PREFIX)]


def make_environment(folder: Path, real: Path) -> Path:
    """Gives its `python`. That is a script, so that a subprocess needs no binfmt_misc."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "bin").mkdir(parents=True)
    (folder / "pyvenv.cfg").write_text(f"home = {real.parent}\n")
    python = folder / "bin/python"
    start = f'{shlex.join(command())} -0 "$0" {shlex.quote(str(real))}'
    python.write_text(f'#!/bin/sh\nexec {start} "$@"\n')
    python.chmod(0o755)
    return python
