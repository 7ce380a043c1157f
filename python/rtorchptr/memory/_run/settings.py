"""What all the processes of one run are told, and what each is called."""

import json
import multiprocessing
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

__all__ = ["Settings", "process_name", "rank"]

_VARIABLE = "RTORCHPTR_RUN"
_SITE = str(Path(__file__).with_name("site"))
# Those of torchrun, accelerate and DeepSpeed; of Slurm; and of MPI.
_RANKS = "RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"


@dataclass(frozen=True)
class Settings:
    users_file: str
    limit: int | None
    resident_limit: int | None
    # Where each child leaves its report.
    folder: str
    checks_copies: bool = False

    def hand_down(self) -> None:
        """To every Python that is started with this environment."""
        os.environ[_VARIABLE] = json.dumps(asdict(self))
        paths = [
            it for it in os.environ.get("PYTHONPATH", "").split(os.pathsep) if it and it != _SITE
        ]
        os.environ["PYTHONPATH"] = os.pathsep.join([_SITE, *paths])

    @classmethod
    def inherited(cls) -> "Settings | None":
        """There are none once the run has ended."""
        settings = cls(**json.loads(stored)) if (stored := os.environ.get(_VARIABLE)) else None
        return settings if settings and os.path.isdir(settings.folder) else None


def rank() -> int | None:
    found = next((os.environ[it] for it in _RANKS if it in os.environ), "")
    return int(found) if found.isdecimal() else None


def process_name(is_forked: bool) -> str:
    """Such as `rank 1, loader worker 0`."""
    name, parts = (
        multiprocessing.current_process().name,
        [] if rank() is None else [f"rank {rank()}"],
    )
    if worker := torch.utils.data.get_worker_info():
        parts.append(f"loader worker {worker.id}")
    elif name != "MainProcess":
        parts.append(name)
    elif is_forked:
        parts.append("worker")
    return ", ".join(parts) or os.path.basename("".join(sys.argv[:1])) or name
