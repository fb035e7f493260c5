"""One job on several processes.

Every process runs the same code on the same random streams, so each knows every batch. Work on a
batch is shared out by rows and gathered again, and only the first process writes.
"""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:  # it is imported only for several processes, so a plain function needs no torch
    import torch
    import torch.distributed as dist

T = TypeVar("T")
# A process may wait for days while another job makes a stage. A dead one is the launcher's to find.
_PATIENCE = datetime.timedelta(days=20)
_ON_GPUS = datetime.timedelta(minutes=30)  # only messages wait long; a hung collective holds GPUs
# Not torch's own figures, as `overopt.reward` runs inside other trainers' groups.
_rank, _count = 0, 1
_messages: dist.ProcessGroup | None = None  # for Python's objects; gradients use torch's default


@contextmanager
def joined(rendezvous: str, rank: int, count: int, device: torch.device) -> Iterator[None]:
    """The last exchange is in a group that nothing else holds, so its threads end with the job.

    A gloo thread takes the GIL to free what it sent, and aborts the process if Python is shutting
    down by then. Those of the default group cannot be ended, as DTensor's caches keep it alive.
    """
    import torch.distributed as dist

    global _rank, _count, _messages
    if not dist.is_initialized():  # under torchrun, the jobs of a sweep share one group
        on_gpus = device.type == "cuda"
        backend, patience = ("cpu:gloo,cuda:nccl", _ON_GPUS) if on_gpus else ("gloo", _PATIENCE)
        dist.init_process_group(backend, rendezvous, patience, count, rank)
    _rank, _count = rank, count
    _messages = dist.new_group(backend="gloo", timeout=_PATIENCE)
    try:
        yield
        from_all(None)
        dist.destroy_process_group(_messages)
    finally:
        _rank, _count, _messages = 0, 1, None  # dropping the last reference joins the threads


def count() -> int:
    return _count


def is_first() -> bool:
    return _rank == 0


@contextmanager
def alone() -> Iterator[None]:
    """Nothing inside is shared out."""
    global _count
    before, _count = _count, 1
    try:
        yield
    finally:
        _count = before


def from_first(value: T) -> T:
    """The first process's value. The others wait for it."""
    box = [value]
    if _count > 1:
        import torch

        torch.distributed.broadcast_object_list(box, group=_messages, device=torch.device("cpu"))
    return box[0]


def on_first(compute: Callable[[], T]) -> T:
    with alone():
        result: Any = compute() if is_first() else None
    return from_first(result)


def from_all(value: T) -> list[T]:
    values = [value] * _count
    if _count > 1:
        import torch

        torch.distributed.all_gather_object(values, value, group=_messages)
    return values


def shares(rows: int) -> list[slice]:
    """Neighbours stay together, as they tend to share a prompt. The first is the longest."""
    edges = [-(-rows * rank // _count) for rank in range(_count + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def own_share(rows: int) -> slice:
    return shares(rows)[_rank % _count]


def by_rows(compute: Callable[[slice], Any], rows: int) -> Any:
    """`compute` gives a tensor, or a tuple of them, for some rows. This gives them for all."""
    if _count == 1:
        return compute(slice(0, rows))
    import torch

    own = own_share(rows)
    with alone():
        result = compute(own if own.stop > own.start else slice(0, 1))
    tensors = result if isinstance(result, tuple) else (result,)
    found = zip(from_all([tensor.cpu() for tensor in tensors]), shares(rows), strict=True)
    parts = zip(*(part for part, share in found if share.stop > share.start), strict=True)
    whole = tuple(torch.cat(p).to(t.device) for p, t in zip(parts, tensors, strict=True))
    return whole if isinstance(result, tuple) else whole[0]
