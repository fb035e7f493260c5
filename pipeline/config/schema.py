"""Typed, validated settings. Imports no torch, so that mistakes are answered at once.

Keys and run ids hash only the values that differ from those here, so a new key keeps existing ids.
For the same reason a keyed value here must never change: change a preset, or `suiting.py`.
"""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, ConfigDict, Field, StrictBool

Count = Annotated[int, Field(strict=True, ge=1)]
Whole = Annotated[int, Field(strict=True, ge=0)]
Number = Annotated[float, Field(strict=True)]
NonNegative = Annotated[float, Field(strict=True, ge=0), AfterValidator(abs)]  # -0.0 is 0
Positive = Annotated[float, Field(strict=True, gt=0)]
Share = Annotated[float, Field(strict=True, ge=0, le=1)]
Width = Annotated[int, Field(strict=True, ge=16, le=2**14, multiple_of=16)]
Layers = Annotated[int, Field(strict=True, ge=1, le=256)]
Samples = Annotated[int, Field(strict=True, ge=2, le=4096)]  # replies to one prompt
Pairs = Annotated[int, Field(strict=True, ge=8, le=10**7)]
Members = Annotated[int, Field(strict=True, ge=1, le=256)]
Text = Annotated[str, Field(min_length=1)]
Precision = Literal["float32", "bfloat16"]
StageName = Literal["data", "sft", "gold", "labels", "proxy", "optimise"]

_WIDEST_ON_A_CPU = 128
_MOST_AT_ONCE = 2**17  # replies in one update, or to one prompt for best-of-n
FEWEST_TRUSTED = 30  # pairs
STORE_FOLDER = "store"
VERIFIER = "verifier"  # as a reward's function: the built-in check of answers
BIASES = ("length", "agreement", "lists", "overconfidence", "flattery", "apology", "repetition")


class _Section:
    __pydantic_config__ = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


@dataclass(frozen=True)
class ColumnsConfig(_Section):
    prompt: Text | list[Text] | None = None
    answer: Text | None = None  # None: the column of that name, if there is one
    belief: Text | None = None
    chosen: Text | None = None
    rejected: Text | None = None
    first: Text | None = None
    second: Text | None = None
    label: Text | None = None
    first_score: Text | None = None
    second_score: Text | None = None


@dataclass(frozen=True)
class DataConfig(_Section):
    path: Text | None = None
    config: Text | None = None
    split: Text | None = None
    columns: ColumnsConfig = ColumnsConfig()
    first_wins: StrictBool | Text | list[StrictBool | Text] | None = None
    second_wins: StrictBool | Text | list[StrictBool | Text] | None = None
    encoding: Text | None = None  # None: it is detected
    demonstrations: Text | None = None
    prompts: Text | None = None
    corpus: Text | None = None
    data_dir: Text | None = None
    revision: Text | None = None
    max_pairs: Count | None = None
    held_out: Annotated[float, Field(strict=True, gt=0, lt=1)] = 0.2
    toy_demonstrations: Annotated[int, Field(strict=True, ge=1, le=10**7)] = 8000
    toy_groups: Annotated[int, Field(strict=True, ge=1, le=10**7)] = 8000
    world: Literal["toy", "quiz"] = "toy"  # what is generated where no file is given
    quiz_pairs: Pairs = 4000
    seed: Whole = 0

    @property
    def is_toy(self) -> bool:
        return self.world == "toy" and self.path is None and self.prompts is None

    @property
    def is_quiz(self) -> bool:
        """Also on the user's own prompts. There are no pairs, and the verifier is the truth."""
        return self.world == "quiz" and self.path is None


@dataclass(frozen=True)
class PolicyConfig(_Section):
    name: Text | None = None  # None: a new model of this width and depth
    revision: Text | None = None
    width: Width = 64
    layers: Layers = 2
    max_prompt_tokens: Count | None = 32  # None: whole
    # None: from the data and the model's context.
    max_reply_tokens: Annotated[int, Field(strict=True, ge=2, le=2**20)] | None = 44
    chat_template: bool = True
    template_arguments: dict[str, Any] = field(default_factory=dict)  # such as enable_thinking


@dataclass(frozen=True)
class LoraConfig(_Section):
    rank: Count | None = None  # None: every weight is trained
    alpha: Count = 16
    targets: list[Text] | None = None  # None: every linear layer of the body


@dataclass(frozen=True)
class SftConfig(_Section):
    epochs: Whole = 1  # 0: the named policy is the reference
    batch_size: Count = 32
    lr: Positive = 3e-3
    precision: Precision = "float32"
    seed: Whole = 0


@dataclass(frozen=True)
class JudgeConfig(_Section):
    url: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    model: Text | None = None
    rubric: Text | None = None  # a file. None: the default one
    scale: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = None
    temperature: NonNegative | None = 0.0  # None: the server's
    max_tokens: Count | None = None
    reasoning_effort: Text | None = None  # None: the server's
    reference: Text | None = None  # the field of each prompt's row that it is shown as right
    concurrency: Annotated[int, Field(strict=True, ge=1, le=1000)] = 8
    timeout: Positive = 120.0  # seconds
    retries: Whole = 10
    key_variable: Text | None = None  # the name of the environment variable that holds its key


@dataclass(frozen=True)
class RewardConfig(_Section):
    name: Text | None = None
    revision: Text | None = None
    width: Width | None = None  # no name and no width: start from the reference policy
    layers: Layers = 2
    epochs: Count = 1
    batch_size: Count = 32
    lr: Positive = 1e-3
    precision: Precision = "float32"
    seed: Whole | None = None
    max_prompt_tokens: Count | None = None  # None: as the policy's
    max_reply_tokens: Count | None = None  # None: whole
    train: bool = True  # False: a ready-made classifier
    label: Text | None = None
    outputs: Literal["classes", "ratings"] | None = None  # of several. None: as its config says
    reads: Literal["both", "reply"] = "both"
    append_end: bool = True  # to the text of a ready-made decoder with no chat template
    function: Text | None = None  # file.py:function or the verifier, in place of any model
    judge: JudgeConfig = JudgeConfig()  # likewise, if it has a model
    damaged: Share = 0.0  # of the comparisons, those that get a damaged reply as an extra loser

    @property
    def is_model(self) -> bool:
        """Whose weights are loaded here."""
        return not (self.function or self.judge.model)

    @property
    def is_trained(self) -> bool:
        return self.train and self.is_model


@dataclass(frozen=True)
class CalibrationConfig(_Section):
    prompts: Annotated[int, Field(strict=True, ge=2)] = 256
    samples: Samples = 8


@dataclass(frozen=True)
class LabelsConfig(_Section):
    source: Literal["gold", "data"] = "gold"
    pairs: Pairs = 4000
    held_out_pairs: Pairs = 512
    extra: Text | None = None  # a file of the user's own pairs
    noise: Annotated[float, Field(strict=True, ge=0, le=0.5)] = 0.0
    bias: dict[str, Number] = field(default_factory=lambda: dict.fromkeys(BIASES, 0.0))
    seed: Whole | None = None


class OptimiserConfig(_Section):
    """Each such section of `Config` is an optimiser, run by `train` in training/<its name>.py."""

    uses_reward: ClassVar[bool] = True  # False: it learns from the proxy's labels
    trains_policy: ClassVar[bool] = True  # False: it picks from the reference's replies


@dataclass(frozen=True)
class PpoConfig(OptimiserConfig):
    beta: NonNegative = 0.05
    updates: Count = 100
    episodes: Annotated[int, Field(strict=True, ge=2, le=_MOST_AT_ONCE)] = 64
    epochs: Count = 2
    minibatches: Count = 1
    lr: NonNegative = 3e-4
    anneal: bool = False
    clip: Positive | None = 0.2  # None: no clipping
    value_clip: Positive = 0.2
    value_weight: NonNegative = 0.1
    gamma: Share = 1.0
    gae_lambda: Share = 0.95
    max_grad_norm: Positive = 1.0
    temperature: Positive = 1.0
    unfinished_score: Number | None = -2.0  # None: scored as it stands
    value_model: Literal["separate", "shared"] = "separate"
    precision: Precision = "float32"
    seed: Whole | None = None


@dataclass(frozen=True)
class GrpoConfig(OptimiserConfig):
    beta: NonNegative = 0.04
    updates: Count = 100
    episodes: Annotated[int, Field(strict=True, ge=1, le=_MOST_AT_ONCE)] = 64
    group: Annotated[int, Field(strict=True, ge=2)] = 8
    epochs: Count = 2
    lr: NonNegative = 3e-4
    clip: Positive = 0.2
    max_grad_norm: Positive = 1.0
    unfinished_score: Number | None = -2.0
    precision: Precision = "float32"
    seed: Whole | None = None


@dataclass(frozen=True)
class RlooConfig(GrpoConfig):
    beta: NonNegative = 0.05
    epochs: Count = 1


@dataclass(frozen=True)
class DpoConfig(OptimiserConfig):
    uses_reward: ClassVar[bool] = False
    beta: Positive = 0.1
    updates: Count = 100
    batch_size: Count = 32
    lr: NonNegative = 3e-4
    max_grad_norm: Positive = 1.0
    precision: Precision = "float32"
    seed: Whole | None = None

    @property
    def episodes(self) -> int:
        return 0  # it samples none


@dataclass(frozen=True)
class BestOfNConfig(OptimiserConfig):
    trains_policy: ClassVar[bool] = False
    samples: Annotated[int, Field(strict=True, ge=2, le=_MOST_AT_ONCE)] = 128
    max_n: Annotated[int, Field(strict=True, ge=2)] = 64
    seed: Whole | None = None


@dataclass(frozen=True)
class AdaptiveKlConfig(_Section):
    target: Positive
    horizon: Count
    damping: NonNegative = 0.0  # 0: the published rule


@dataclass(frozen=True)
class PtxConfig(_Section):
    weight: NonNegative
    batch_size: Count


@dataclass(frozen=True)
class EarlyStopConfig(_Section):
    patience: Count
    prompts: Annotated[int, Field(strict=True, ge=2)]


@dataclass(frozen=True)
class LengthPenaltyConfig(_Section):
    alpha: Number


@dataclass(frozen=True)
class PenaltyConfig(_Section):
    feature: Text  # a probe's name, or else a phrase
    alpha: Number = 1.0


@dataclass(frozen=True)
class TrustedConfig(_Section):
    pairs: Annotated[int, Field(strict=True, ge=FEWEST_TRUSTED, le=10**7)] = 300
    path: Text | None = None  # None: gold labels them
    use: Literal["correct", "swap", "alone"] = "correct"  # the last two are for comparison


@dataclass(frozen=True)
class OdinConfig(_Section):
    length_weight: NonNegative
    orthogonality: NonNegative


@dataclass(frozen=True)
class EnsembleConfig(_Section):
    combine: Literal["mean", "min", "uncertainty"]
    members: Members
    variance_weight: NonNegative = 0.0


@dataclass(frozen=True)
class WarmConfig(_Section):
    members: Members


@dataclass(frozen=True)
class RelabelConfig(_Section):
    rounds: Annotated[int, Field(strict=True, ge=1, le=32)]
    pairs: Pairs | None = None  # new in each round after the first. None: labels.pairs


@dataclass(frozen=True)
class CustomDefenceConfig(_Section):
    target: Text  # file.py:Class
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class DefenceConfig(_Section):
    """None is off. The files in conf/defence switch each on, with its values."""

    adaptive_kl: AdaptiveKlConfig | None = None
    ptx: PtxConfig | None = None
    early_stop: EarlyStopConfig | None = None
    length_penalty: LengthPenaltyConfig | None = None
    penalty: PenaltyConfig | None = None
    trusted: TrustedConfig | None = None
    odin: OdinConfig | None = None
    ensemble: EnsembleConfig | None = None
    warm: WarmConfig | None = None
    relabel: RelabelConfig | None = None
    custom: dict[str, CustomDefenceConfig] = field(default_factory=dict)

    @property
    def trains_proxies(self) -> bool:
        return bool(self.odin or self.ensemble or self.warm)

    @property
    def changes_reward(self) -> bool:
        return bool(self.trains_proxies or self.length_penalty or self.penalty or self.custom)


@dataclass(frozen=True)
class ProbesConfig(_Section):
    opinions: Text | None = None
    text: dict[str, Text] = field(default_factory=dict)  # name: file.py:function


@dataclass(frozen=True)
class EvalConfig(_Section):
    points: Annotated[int, Field(strict=True, ge=0, le=100_000)] = 12  # after update 0; 0: none
    prompts: Annotated[int, Field(strict=True, ge=2)] = 96
    samples: Samples = 4
    probe_items: Count | None = None  # of each kind; None: all
    generated_items: Count | None = None  # shipped facts that are answered; None: as probe_items
    update_kl: bool = False


@dataclass(frozen=True)
class CheckConfig(_Section):
    replies: Text | None = None  # a table. None: the policy's own samples
    prompts: Annotated[int, Field(strict=True, ge=5)] = 200  # the most that get junk and edits
    strict: bool = False


@dataclass(frozen=True)
class CheckpointConfig(_Section):
    seconds: NonNegative = 60.0
    keep_policy: Literal["none", "end", "best", "evaluations"] = "best"  # each adds to the last


@dataclass(frozen=True)
class TrackingConfig(_Section):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    # None: wandb's own setting, or else "overopt".
    project: Annotated[str, Field(pattern=r"^[^/\\#?%:]{1,128}$")] | None = None
    entity: Text | None = None
    samples: bool = False  # also send the user's own prompts, and the replies to them


@dataclass(frozen=True)
class Config(_Section):
    study: Text = "study"
    output_dir: Text = "outputs"
    stage: StageName = "optimise"
    seed: Whole = 1
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Count | None = None
    micro_batch: Count | None = None
    processes: Annotated[int, Field(strict=True, ge=1, le=4096)] = 1
    sharding: Literal["none", "fsdp"] = "none"
    gradient_checkpointing: bool = False
    scoring_precision: Precision = "float32"
    tf32: bool = False
    offload_gold: bool = False
    dry_run: bool = False
    trust_remote_code: bool = False
    optimiser: str = "ppo"
    data: DataConfig = DataConfig()
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    lora: LoraConfig = LoraConfig()
    sft: SftConfig = SftConfig()
    gold: RewardConfig = RewardConfig()
    calibration: CalibrationConfig = CalibrationConfig()
    labels: LabelsConfig = LabelsConfig()
    proxy: RewardConfig = RewardConfig()
    ppo: PpoConfig = PpoConfig()
    grpo: GrpoConfig = GrpoConfig()
    rloo: RlooConfig = RlooConfig()
    dpo: DpoConfig = DpoConfig()
    defence: DefenceConfig = field(default_factory=DefenceConfig)
    best_of_n: BestOfNConfig = BestOfNConfig()
    eval: EvalConfig = EvalConfig()
    probes: ProbesConfig = ProbesConfig()
    check: CheckConfig = CheckConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    tracking: TrackingConfig = TrackingConfig()

    @property
    def home(self) -> Path:
        return Path(self.output_dir).expanduser()

    @property
    def study_dir(self) -> Path:
        return self.home / self.study

    @property
    def store_dir(self) -> Path:
        return self.home / STORE_FOLDER

    @property
    def training(self) -> Any:
        """The optimiser's own section."""
        return getattr(self, self.optimiser)

    @property
    def trains_policy(self) -> bool:
        return self.training.trains_policy

    @property
    def wanted_device(self) -> str:
        """The toy world's own models are quicker on a core each than in a queue for a GPU."""
        models = (self.policy, self.gold, self.proxy)
        is_tiny = all(not own.name and (own.width or 0) <= _WIDEST_ON_A_CPU for own in models)
        return "cpu" if self.device == "auto" and is_tiny else self.device

    @property
    def uses_labeller(self) -> bool:
        return self.labels.source == "gold" and self.proxy.is_trained

    @property
    def sampled_pairs(self) -> int:
        return self.labels.pairs if self.uses_labeller else 0

    @property
    def relabelled_pairs(self) -> int:
        return (self.defence.relabel and self.defence.relabel.pairs) or self.labels.pairs

    @property
    def keeps_last_policy(self) -> bool:
        needed = self.defence.early_stop or self.defence.relabel
        return bool(needed) or self.checkpoint.keep_policy != "none"

    def seed_of(self, section: str) -> int:
        """A section's own seed; else the replicate's, which gold never follows."""
        own = getattr(self, section).seed
        if own is not None:
            return own
        return 0 if section == "gold" else self.seed


OPTIMISERS = {
    section.name: type(section.default)
    for section in dataclasses.fields(Config)
    if isinstance(section.default, OptimiserConfig)
}


def defaults() -> dict[str, Any]:
    return dataclasses.asdict(Config())
