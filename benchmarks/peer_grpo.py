"""Runs TRL's GRPO on a workload, with the settings that make it the paper's algorithm."""

import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import datasets
from transformers import PrinterCallback, TrainerCallback

from benchmarks.workloads import Workload
from overopt.pipeline.data.episodes import episodes_of

warnings.filterwarnings("ignore", module="trl|transformers")


def train_peer(
    work: Workload, watch: Callable[[str, Any], None], attention: str = "sdpa", **changes: Any
) -> None:
    """`watch` sees each step's "batch" and "loss", the model with its "gradients", and "end"."""
    from trl import GRPOConfig, GRPOTrainer

    class Watched(GRPOTrainer):
        def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> Any:
            watch("batch", inputs)
            watch("loss", loss := super()._compute_loss(model, inputs))
            return loss

    class Watcher(TrainerCallback):
        def on_pre_optimizer_step(self, *_: Any, model: Any, **__: Any) -> None:
            watch("gradients", model)

        def on_step_end(self, *_: Any, **__: Any) -> None:
            watch("end", None)

    def reward(prompts: list[str], completions: list[str], **_: Any) -> list[float]:
        return work.reward(episodes_of(prompts, map(str.strip, completions))).total.tolist()

    config, codec = work.config, work.reference.codec
    at_once = work.micro_batch or config.episodes
    texts = [codec.tokenizer.decode(ids) for ids in codec.prompts(work.prompts)]
    with tempfile.TemporaryDirectory() as scratch:
        work.reference.model.save_pretrained(scratch)  # it loads the policy and reference by name
        work.reference.model.to("meta")
        settings = {
            "model_init_kwargs": {"dtype": "float32", "attn_implementation": attention},
            "max_steps": config.updates * config.epochs,
            "num_iterations": config.epochs,
            "per_device_train_batch_size": at_once,
            "gradient_accumulation_steps": config.episodes // at_once,
            "num_generations": config.group,
            "max_completion_length": codec.max_reply_tokens,
            "beta": config.beta,
            "epsilon": config.clip,
            "loss_type": "grpo",
            "use_bias_correction_kl": False,
            "learning_rate": config.lr,
            "lr_scheduler_type": "constant",
            "max_grad_norm": config.max_grad_norm,
            "adam_epsilon": 1e-5,
            "seed": work.seed,
            "gradient_checkpointing": False,
            "bf16": False,
            "use_cpu": True,
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
        }
        trainer = Watched(
            scratch, reward, GRPOConfig(scratch, **settings | changes),
            datasets.Dataset.from_dict({"prompt": texts}), processing_class=codec.tokenizer,
            callbacks=[Watcher()],
        )  # fmt: skip
        trainer.remove_callback(PrinterCallback)
        trainer.train()
