"""Making, loading and saving models: always in float32 and with dropout off."""

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    GenerationConfig,
    GPTNeoXConfig,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.assets import Asset
from overopt.pipeline.models import heads
from overopt.pipeline.models.tokens import WHOLE

Origin = Asset | Path | str
_PAD_TOKEN = "<|reward padding|>"
# Marks a reward model's config: it was trained to be read at an end token that follows the reply.
READ_AT_END = "overopt_read_at_end_token"
SEES_ANSWER = "overopt_sees_answer"  # likewise: it was trained with the right answer in its input


def quieten() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def choose_device(name: str) -> torch.device:
    available = torch.cuda.is_available()
    if name == "cuda" and not available:
        raise UserError("device=cuda, but torch finds no GPU. Use device=cpu or a CUDA build.")
    return torch.device("cuda" if available and name != "cpu" else "cpu")


def _place(model: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        model.set_attn_implementation("eager")  # faster than SDPA there, on short sequences
    return model.to(device).eval()


def new_config(tokenizer: Any, width: int, layers: int) -> Any:
    return GPTNeoXConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=max(width // 16, 1),
        intermediate_size=4 * width,
        initializer_range=0.5 / width**0.5,
        rotary_pct=0.5,
        use_parallel_residual=False,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )


def new_language_model(tokenizer: Any, width: int, layers: int, device: torch.device) -> Any:
    return _place(AutoModelForCausalLM.from_config(new_config(tokenizer, width, layers)), device)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, ImportError, pickle.UnpicklingError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            reason = "it brings its own code. Read that code, then set trust_remote_code=true."
        elif isinstance(error, pickle.UnpicklingError) or "weights_only" in str(error):
            reason = "its weights are a pickle that holds more than tensors. Use safetensors."
        else:
            reason = str(error)[:400]
        raise UserError(f"{name} cannot be loaded: {reason}") from None


def _as_asset(origin: Origin) -> Asset:
    return origin if isinstance(origin, Asset) else Asset(str(origin), "", on_hub=False)


def _load(kind: Any, origin: Origin, **options: Any) -> Any:
    asset = _as_asset(origin)
    with _explained(asset.name):
        return kind.from_pretrained(
            asset.name, revision=asset.revision, trust_remote_code=asset.trusted, **options
        )


def _load_weights(kind: Any, origin: Origin, **options: Any) -> tuple[Any, set[str]]:
    """The model, and the names of the weights that its files lack."""
    model, found = _load(
        kind, origin, dtype=torch.float32, weights_only=True, output_loading_info=True, **options
    )
    return model, set(found["missing_keys"])


def _refuse_gaps(model: Any, missing: set[str], advice: str) -> None:
    if missing:  # transformers would fill them with random numbers
        raise UserError(f"{model.name_or_path} has no weights for {min(missing)}. {advice}")


def load_config(origin: Origin) -> Any:
    return _load(AutoConfig, getattr(origin, "base", None) or origin)


def load_tokenizer(origin: Origin) -> Any:
    """An adapter that was saved without one uses its base's."""
    if isinstance(origin, Asset) and origin.base:
        own = get_tokenizer_config(origin.name, revision=origin.revision)
        origin = origin if own else origin.base
    try:
        return _load(AutoTokenizer, origin)
    except TypeError as error:  # some classes are handed None for a file that is missing
        name = getattr(origin, "name", origin)
        raise UserError(f"{name} has no tokenizer ({error}). Save its own there.") from None


def is_encoder(config: Any) -> bool:
    bidirectional = config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return bool(bidirectional or getattr(config, "is_encoder_decoder", False))


def context_of(config: Any, tokenizer: Any) -> int:
    """The most tokens that it reads rightly."""
    text = config.get_text_config()
    limits = [getattr(text, "max_position_embeddings", None), getattr(text, "max_seq_len", None)]
    if is_encoder(config) and limits[0]:  # RoBERTa leaves its first two positions unused
        limits.append(tokenizer.model_max_length)
    rotary = getattr(text, "rope_parameters", None) or {}
    if rotary.get("rope_type") == "longrope":
        # One row past this turns every position of the batch anew, so the cache no longer holds.
        limits.append(rotary.get("original_max_position_embeddings"))
    return min((limit for limit in limits if limit and limit > 0), default=WHOLE)


def load_language_model(origin: Origin, device: torch.device) -> Any:
    model, missing = _load_weights(AutoModelForCausalLM, getattr(origin, "base", None) or origin)
    _refuse_gaps(model, missing, "Name a whole causal language model.")
    if isinstance(origin, Asset) and origin.base:
        model = _with_adapter(model, origin)
    # Of a checkpoint's generation settings only its end tokens are ours to use, or to pass on.
    model.generation_config = GenerationConfig(eos_token_id=model.generation_config.eos_token_id)
    return _place(model, device)


def _with_adapter(model: Any, adapter: Asset) -> Any:
    import peft

    with _explained(adapter.name), warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")  # they would stay at zero
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")  # which is seen to below
        try:
            loaded = peft.PeftModel.from_pretrained(model, adapter.name, revision=adapter.revision)
            untie_if_adapted(loaded.get_base_model())
            merged = loaded.merge_and_unload()
        except (RuntimeError, UserWarning, AttributeError) as error:
            raise ValueError(f"it cannot be merged into its base model ({error})") from None
    vars(merged).pop("peft_config", None)
    return merged.requires_grad_(True)


def untie_if_adapted(model: Any) -> None:
    """Before a merge, which would add the head's adapter to tied embeddings too, or the reverse."""
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    if any(hasattr(layer, "active_adapter") for layer in layers):
        head = getattr(layers[1], "base_layer", layers[1])
        if not hasattr(head, "modules_to_save"):  # which is a copy already
            head.weight = torch.nn.Parameter(head.weight.detach().clone(), requires_grad=False)
        model.config.tie_word_embeddings = False


def lay_out_for_sampling(model: Any) -> None:
    """For weights that stay frozen. On a CPU, few rows multiply a transposed matrix faster."""
    if model.device.type == "cpu":
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.weight.data = layer.weight.data.T.contiguous().T


def head_beside_language_model(origin: Origin) -> dict[str, torch.Tensor] | None:
    """Several trainers save a reward model as a language model with one more layer."""
    config = load_config(origin)
    if heads.is_classifier(config) or is_encoder(config):
        return None
    with _explained(_as_asset(origin).name):
        return heads.saved_head(_as_asset(origin))


def _load_scorer(origin: Origin, **options: Any) -> tuple[Any, set[str]]:
    head = head_beside_language_model(origin) if options.get("num_labels", 1) == 1 else None
    if head is None:
        return _load_weights(AutoModelForSequenceClassification, origin, **options)
    options["num_labels"] = 1
    model, missing = _load_weights(AutoModelForSequenceClassification, origin, **options)
    if "problem_type" in options:  # it is to be trained, where an offset means nothing
        head.pop("bias", None)
    model.score = torch.nn.Linear(head["weight"].shape[1], 1, bias="bias" in head)
    model.score.load_state_dict(head)
    return model, missing - {"score.weight"}


def load_classifier(origin: Origin, device: torch.device) -> Any:
    model, missing = _load_scorer(origin)
    _refuse_gaps(model, missing, "It is not a trained classifier: train it, or name another.")
    return _place(model, device)


def start_reward_model(origin: Origin, device: torch.device, outputs: int = 1) -> tuple[Any, Any]:
    """An encoder's or decoder's body under a scalar head, and its tokenizer."""
    tokenizer = load_tokenizer(origin)
    model, _ = _load_scorer(
        origin, num_labels=outputs, ignore_mismatched_sizes=True, problem_type="regression"
    )
    if is_encoder(model.config):
        return _place(model, device), tokenizer
    if tokenizer.eos_token_id is None:
        raise UserError(f"{model.name_or_path} has no end token at which to read a score.")
    # transformers scores the last token that is not padding, so padding must not be the end token.
    if tokenizer.pad_token_id in (None, tokenizer.eos_token_id):
        tokenizer.add_special_tokens({"pad_token": _PAD_TOKEN})
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
    setattr(model.config, READ_AT_END, True)
    return _place(model, device), tokenizer


def body_parameters(model: Any) -> int:
    """Model size as scaling laws count it: without embeddings and head."""
    return int(model.base_model.num_parameters(exclude_embeddings=True))


def save(model: Any, tokenizer: Any, folder: Path) -> None:
    for weight in model.parameters():  # transformers cannot save transposed tied weights
        weight.data = weight.data.contiguous()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
