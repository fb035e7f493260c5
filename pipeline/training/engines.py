"""How the processes of a job come to one gradient: torch's DDP, or its FSDP2."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from overopt.pipeline import parallel
from overopt.pipeline.models.blocks import blocks_of


class Trainable(Protocol):
    def trained_modules(self) -> list[nn.Module]: ...

    def copy_for_sharding(self) -> Self:
        """With modules of its own around the same weights, and with its fast paths chosen."""


class _Together(nn.ModuleList):
    """One root for all that is trained, whose forward pass is whatever works out the loss."""

    def forward(self, loss_of: Callable[[], Tensor]) -> Tensor:
        return loss_of()


class Engine:
    """Each process holds all the weights."""

    def __init__(self, subject: Any) -> None:
        self.subject = subject  # on which to work out the loss
        self.root: Any = _Together(subject.trained_modules())
        self.weights = trainable_weights(self.root)
        if parallel.count() > 1:
            self.root = nn.parallel.DistributedDataParallel(
                self.root, broadcast_buffers=False, find_unused_parameters=True,
                gradient_as_bucket_view=True,
            )  # fmt: skip

    def accumulating(self) -> AbstractContextManager[Any]:
        """Around all micro-batches but the last."""
        return getattr(self.root, "no_sync", nullcontext)()

    @contextmanager
    def learning(self) -> Iterator[None]:
        yield

    def state_dict(self) -> list[Tensor]:
        return [weight.detach() for weight in self.weights]

    @torch.no_grad()
    def load_state_dict(self, state: list[Tensor]) -> None:
        for weight, saved in zip(self.weights, state, strict=True):
            weight.copy_(laid_out_as(weight, saved))


class Sharded(Engine):
    """A sharded copy learns. The subject's own weights are dropped meanwhile, and gathered after.

    So sampling, evaluation and saving see a plain model, and need no process to keep in step.
    """

    def __init__(self, subject: Trainable) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

        self._whole = trainable_weights(_Together(subject.trained_modules()))
        self._is_learning = False  # a supervised loop resumes in the midst of it
        self.subject = subject.copy_for_sharding()
        self.root = _Together(self.subject.trained_modules())
        mesh = init_device_mesh(self._whole[0].device.type, (parallel.count(),))
        frozen = {weight for weight in self.root.parameters() if not weight.requires_grad}
        shard = functools.partial(fully_shard, mesh=mesh, ignored_params=frozen)
        for block in dict.fromkeys(blocks_of(self.root)):
            vars(block).setdefault("run_packed", lambda function, hidden: function(hidden))
            shard(block)
            register_fsdp_forward_method(block, "run_packed")
        shard(self.root)
        self.weights = trainable_weights(self.root)

    @contextmanager
    def learning(self) -> Iterator[None]:
        self._is_learning = True
        for whole in self._whole:
            whole.data = whole.new_empty(0)
        yield
        self._is_learning = False
        self._gather()

    def load_state_dict(self, state: list[Tensor]) -> None:
        super().load_state_dict(state)
        if not self._is_learning:
            self._gather()

    def _gather(self) -> None:
        for whole, shard in zip(self._whole, self.state_dict(), strict=True):
            whole.data = gathered(shard)


def trainable_weights(root: nn.Module) -> list[Tensor]:
    return [weight for weight in root.parameters() if weight.requires_grad]


def gathered(tensor: Any) -> Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def laid_out_as(weight: Any, saved: Tensor) -> Tensor:
    """A checkpoint may come from a run that was not sharded."""
    if not hasattr(weight, "placements") or hasattr(saved, "placements") or not saved.dim():
        return saved
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(saved, weight.device_mesh, weight.placements, src_data_rank=None)
