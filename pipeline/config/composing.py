"""From Hydra's configs to typed ones, and from bad input to a message."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from overopt.pipeline import redaction
from overopt.pipeline.config import overrides, presets, suiting
from overopt.pipeline.config.schema import Config
from overopt.pipeline.config.validation import parse, unknown_key_message
from overopt.pipeline.errors import UserError, reporting

ConfigStore.instance().store(name="overopt_defaults", node=suiting.open_defaults())


def _if_pairs_are_needed(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """For presets: the user's prompts are enough where gold needs no training."""
    gold = _root_.gold
    is_trained = gold.train and not (gold.function or gold.judge.model)
    learns = is_trained or _root_.labels.source == "data"
    return value if learns or not _root_.data.prompts else otherwise


def _if_demonstrations(value: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    data = _root_.data
    return value if data.path or data.demonstrations or not data.prompts else otherwise


OmegaConf.register_new_resolver("if_pairs_are_needed", _if_pairs_are_needed, replace=True)
OmegaConf.register_new_resolver("if_demonstrations", _if_demonstrations, replace=True)
OmegaConf.register_new_resolver("tuned", suiting.tuned, replace=True)
OmegaConf.register_new_resolver("secret", redaction.recall, replace=True)


def prepared(arguments: Sequence[str]) -> list[str]:
    """A command line with its secrets set aside, and with quotes where Hydra needs them."""
    return [overrides.prepared(a) if "=" in a and not a.startswith("-") else a for a in arguments]


def settings_of(composed: DictConfig) -> dict[str, Any]:
    own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    settings = cast(dict[str, Any], OmegaConf.to_container(own, resolve=True))
    redaction.note_origins("", OmegaConf.to_container(own), settings)
    settings.pop("labellers", None)  # an experiment's weights for the presets in conf/labels
    return settings


def compose(keys: Sequence[str], options: argparse.Namespace | None = None) -> dict[str, Any]:
    """`options` come from a parser that has `presets.OPTIONS` as a parent."""
    with (
        presets.chosen(options or presets.OPTIONS.parse_args([])) as name,
        hydra.initialize_config_dir(presets.CONFIG_DIR, version_base="1.3"),
    ):
        return settings_of(hydra.compose(name, prepared(keys)))


def config_of(keys: Sequence[str], options: argparse.Namespace | None = None) -> Config:
    return parse(compose(keys, options))


@contextmanager
def refusing() -> Iterator[None]:
    """As `reporting`, with Hydra's errors as bad input."""
    with reporting():
        try:
            yield
        except (HydraException, OmegaConfBaseException) as error:
            raise UserError(_explained(error)) from None


def _explained(error: Exception) -> str:
    if isinstance(cause := error.__cause__, ConfigAttributeError | ConfigKeyError):
        return unknown_key_message(str(cause.full_key), ["experiment", "labels", "defence"])
    if isinstance(error, MissingConfigException) and error.options:
        return f"There is no {error.missing_cfg_file}. Choose from {', '.join(error.options)}."
    return str(error).strip()
