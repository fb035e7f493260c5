"""From Hydra's configs to typed ones, and from bad input to a message."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from pipeline import masking
from pipeline.config import suiting
from pipeline.config.schema import Config
from pipeline.config.validation import parse, unknown_key_message
from pipeline.errors import UserError, reporting

# By path, not by import: the user's folder may have a `conf` of its own.
CONFIG_DIR = str(Path(__file__).resolve().parents[2] / "conf")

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
OmegaConf.register_new_resolver("secret", masking.recall, replace=True)


def prepared(arguments: Sequence[str]) -> list[str]:
    """A command line with its secrets set aside, and with quotes where Hydra needs them."""
    return [_prepared(a) if "=" in a and not a.startswith("-") else a for a in arguments]


def _prepared(override: str) -> str:
    if "." in override.partition("=")[0]:  # the choice of a preset cannot be interpolated
        override = masking.set_aside(override)
    key, _, value = override.partition("=")
    # With a comma, it may be one value or a sweep.
    for spelling in (override, *([] if "," in value else [f"{key}='{value}'", f'{key}="{value}"'])):
        with suppress(HydraException):
            OverridesParser.create().parse_override(spelling)
            return spelling
    raise UserError(
        f"{override} cannot be read. Check the spelling of any range() or glob(), or put each "
        "value in quotes of its own, inside the shell's: "
        f"\"{key}='one (1)','two'\" sweeps two, and \"{key}='a, b'\" is one."
    )


def settings_of(composed: DictConfig) -> dict[str, Any]:
    own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return cast(dict[str, Any], OmegaConf.to_container(own, resolve=True))


def compose(overrides: Sequence[str]) -> dict[str, Any]:
    with hydra.initialize_config_dir(CONFIG_DIR, version_base="1.3"):
        return settings_of(hydra.compose("config", prepared(overrides)))


def config_of(overrides: Sequence[str]) -> Config:
    return parse(compose(overrides))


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
