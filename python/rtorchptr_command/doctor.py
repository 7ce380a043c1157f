"""`rtorchptr doctor`. It also runs when the package has failed to load, so it imports late."""

import platform
import sys
from importlib import metadata, util
from pathlib import Path


def main(failure: ImportError | None = None) -> int:
    """Prints what is installed and whether it works. Returns the exit status."""
    python = f"{platform.python_implementation()} {platform.python_version()}"
    _row("rtorchptr", metadata.version("rtorchptr"))
    _row("Python", f"{python} on {platform.system()} {platform.machine()}, {sys.executable}")
    if torch := sys.modules.get("torch"):
        _row("torch", f"{torch.__version__}, {torch.__path__[0]}")
        gpus = f"{torch.version.cuda}, with {torch.cuda.device_count()} GPUs"
        _row("CUDA", gpus if torch.version.cuda else "not in this build of torch")
    wheel = _versions_in_wheel()
    _row("modules", f"for torch {', '.join(wheel)}" if wheel else "one, built from source")
    if failure:
        _row("loaded", f"none{f' ({failure.__cause__})' if failure.__cause__ else ''}")
        print(f"\n{failure}")
        return 1

    from rtorchptr import _builds, _native
    from rtorchptr.memory._native import has_lines

    _row("loaded", f"for torch {_native._TORCH_VERSION}, {_native.__file__}")
    if not has_lines():
        _row("tracking", "source lines are unavailable on this Python")
    try:
        _row("round trip", _round_trip())
    except Exception as error:
        _row("round trip", f"failed: {error!r}")
        print(
            f"\nRebuild rtorchptr for this torch, from its source folder:\n\n    {_builds.REBUILD}"
        )
        return 1
    return 0


def try_gpu() -> int:
    """Prints the outcome of each check. Returns the exit status."""
    import torch

    from .gpu import CHECKS

    if not torch.cuda.is_available():
        _row("GPU", "torch sees none, or no driver for one")
        return 1
    _row("GPU", f"{torch.cuda.get_device_name()}, {torch.cuda.get_allocator_backend()} allocator")
    status = 0
    for check in CHECKS:
        try:
            check()
            outcome = "ok"
        except Exception as error:
            outcome, status = f"failed: {error}", 1
        _row("", f"{check.__name__.replace('_', ' ')}: {outcome}")
    return status


def _versions_in_wheel() -> list[str]:
    """The versions of torch that there is a module for, or none after a build from source."""
    spec = util.find_spec("rtorchptr")
    folders = Path(spec.origin).parent.glob("_torch_2_*") if spec and spec.origin else ()
    return sorted(folder.name.removeprefix("_torch_").replace("_", ".") for folder in folders)


def _row(name: str, value: str) -> None:
    print(f"{name:<12}{value}", flush=True)


def _round_trip() -> str:
    import torch
    from rtorchptr import cuda, flush, to_memoryview, wrap

    source = bytearray(b"\1\2")
    if to_memoryview(wrap(source).add_(1)).tobytes() != b"\2\3" or source != b"\2\3":
        raise RuntimeError("a write did not reach the source")
    # This raises if the source has not been let go.
    source.clear()
    if not torch.cuda.is_available():
        return "ok on the CPU"
    on_gpu = cuda.pinned_empty(2).fill_(3).to("cuda", non_blocking=True)
    flush(timeout=30)
    if on_gpu.tolist() != [3, 3]:
        raise RuntimeError("a copy from pinned memory gave other values")
    return "ok on the CPU and on CUDA"
