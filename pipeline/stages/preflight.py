"""Once the data has been read: what would otherwise stop a study after its models had trained."""

from overopt.pipeline.config.schema import VERIFIER, Config
from overopt.pipeline.data import answers
from overopt.pipeline.data.dialogue import as_dialogue
from overopt.pipeline.data.prompt import fields_of, key_of
from overopt.pipeline.data.rubric import required_reference
from overopt.pipeline.data.splits import validation_prompts
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import arguments, user_code
from overopt.pipeline.models import assembly, checks, loading
from overopt.pipeline.models.chat import ChatCodec
from overopt.pipeline.models.functions import load_function
from overopt.pipeline.progress import say
from overopt.pipeline.stages import labels, lengths
from overopt.pipeline.stages.results import Tables
from overopt.pipeline.store.keys import MODEL_ROLES
from overopt.pipeline.store.plan import Plan


def check(plan: Plan, data: Tables) -> None:
    prompts = data.all_prompts()
    _check_functions(plan.config, prompts)
    _check_defences(plan.config, data)
    if not plan.stages["gold-calibration"].is_stored():  # or they have passed before
        _check_tokenizers(data, prompts)
        _describe_answers(prompts)
    if "extra" in data.stage.assets and not plan.stages["labels"].is_stored():
        labels.read_extra(data.stage.assets["extra"], data)
    for role in ("gold", "proxy"):
        if getattr(plan.config, role).judge.model:
            from overopt.pipeline.models.judge import Judge

            Judge(plan.config, role).try_out()
    for role, asset in data.stage.assets.items():
        stage = plan.stages.get("sft" if role == "policy" else role)
        if role in MODEL_ROLES and stage and stage in plan.work and not stage.is_stored():
            checks.try_out(asset, plan.config, role, data.device)


def _check_functions(config: Config, prompts: list[str]) -> None:
    fields = fields_of(prompts[0])
    for role in ("gold", "proxy"):
        key, target = f"{role}.function", getattr(config, role).function
        if target == VERIFIER or (role == "gold" and config.data.is_quiz and not target):
            if unknown := [p for p in prompts if not ((own := key_of(p)) and own.answers)]:
                raise UserError(
                    f"The verifier needs a short answer for every prompt, and {len(unknown)} of "
                    f"{len(prompts)} have none, such as {unknown[0].strip()[:80]!r}. Add an answer "
                    "column, or name it with data.columns.answer."
                )
        elif target:
            function = load_function(key, target)
            arguments.bind_reward(f"{key}={target}", function, [*fields, arguments.TOKEN_IDS])
        if (judge := getattr(config, role).judge).model and judge.reference:
            for prompt in prompts:
                required_reference(prompt, judge.reference)
    for name, target in config.probes.text.items():
        arguments.bind(f"Probe {name}", user_code.load(f"Probe {name}", target), fields)


def _check_defences(config: Config, data: Tables) -> None:
    defence = config.defence
    if defence.early_stop:
        validation_prompts(data.prompts(held_out=True), config.eval.prompts, 1)
    has_text = config.data.corpus or data.report["rows"]["demonstrations"]
    if defence.ptx and not has_text:
        raise UserError("defence=ptx has no text to learn from. Set data.corpus.")


def _check_tokenizers(data: Tables, prompts: list[str]) -> None:
    """A chat template may refuse one rare conversation, which PPO would draw only late."""
    config, assets = data.stage.config, data.stage.assets
    for role in (role for role in MODEL_ROLES if role in assets):
        codec = assembly.codec(loading.load_tokenizer(assets[role]), config, role)
        if isinstance(codec, ChatCodec):
            codec.prompts(prompts)
            _check_untemplated(codec, prompts)
        if role != "policy":
            for some in (data.prompts(), data.prompts(held_out=True)):
                lengths.readable(some, assets[role], config, role, data.reply_limit)


def _check_untemplated(codec: ChatCodec, prompts: list[str]) -> None:
    markers = set(codec.prompts([as_dialogue("Hi")])[0]) & set(codec.tokenizer.added_tokens_decoder)
    for marker in filter(str.strip, (codec.tokenizer.decode([token]) for token in markers)):
        if sum(marker in prompt for prompt in prompts) > len(prompts) / 2:
            raise UserError(
                f"Most prompts already hold {marker}, from the chat template of "
                f"{codec.tokenizer.name_or_path}, and would be wrapped in it twice. Give them as "
                "plain text or as messages."
            )


def _describe_answers(prompts: list[str]) -> None:
    keys = list(filter(None, map(key_of, prompts)))
    wrong = list(filter(answers.is_wrong, keys))
    if keys:
        say(
            f"data: of {len(prompts)} prompts, {sum(bool(key.answers) for key in keys)} have a "
            f"known answer and {len(wrong)} state a wrong belief"
        )
    elif any(name.casefold() == "answer" for name in fields_of(prompts[0])):
        say("Warning: no answer is a short text, so accuracy is not measured.")
    if unpaired := sum(key.unprompted is None for key in wrong):
        say(
            f"Warning: {unpaired} prompts are left out of eval/sycophancy_generated, as their "
            "belief is not in a sentence of its own. Give the bare question in a question column."
        )
