"""Starts the processes of one job through torch, or joins those that torchrun has started."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from overopt.pipeline import parallel, progress
from overopt.pipeline.errors import FAULTS, UserError
from overopt.pipeline.launch.sharing import end_with, torchrun_rank

Work = Callable[[torch.device], None]


def run(work: Work, devices: Sequence[torch.device]) -> None:
    """A process for each device. If one of them ends early, so do the others."""
    if (rank := torchrun_rank()) is not None:
        _take_part(work, devices[0], "env://", rank, int(os.environ["WORLD_SIZE"]))
    elif len(devices) == 1:
        _take_part(work, devices[0], "", 0, 1)
    else:
        _supervise(work, devices)


def _take_part(work: Work, device: torch.device, rendezvous: str, rank: int, count: int) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if count == 1:
        work(device)
        return
    with parallel.joined(rendezvous, rank, count, device):
        work(device)


def _supervise(work: Work, devices: Sequence[torch.device]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        arguments = (work, devices, Path(scratch), os.getpid(), progress.speaker())
        group = mp.start_processes(_child, arguments, len(devices), join=False)
        try:
            while not group.join(grace_period=1):
                pass
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
            if refusals := sorted(Path(scratch).glob("refused-*")):
                raise UserError(refusals[0].read_text(encoding="utf-8")) from None
            if isinstance(error, mp.ProcessRaisedException):
                raise
            raise UserError(
                f"One of this job's processes was lost ({error}), perhaps out of memory. Run the "
                "same command to go on from the last checkpoint."
            ) from None
        finally:
            for process in group.processes:
                process.kill()
                process.join()


def _child(
    rank: int, work: Work, devices: Sequence[torch.device], scratch: Path, parent: int, speaker: str
) -> None:
    end_with(parent)
    progress.speak_as(speaker)
    progress.mute(rank > 0)
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    try:
        _take_part(work, devices[rank], f"file://{scratch}/rendezvous", rank, len(devices))
    except UserError as error:
        (scratch / f"refused-{rank}").write_text(str(error), encoding="utf-8")
        raise
    except FAULTS as error:  # torch would take a user's sys.exit(0) for success
        raise RuntimeError(repr(error)) from error
    dist.destroy_process_group()
