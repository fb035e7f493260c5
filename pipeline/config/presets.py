"""Finds and reads YAML presets, the user's own among them."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import yaml
from hydra._internal.core_plugins import file_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf
from omegaconf._utils import get_yaml_loader

from overopt.pipeline import redaction
from overopt.pipeline.config import overrides
from overopt.pipeline.errors import UserError

# By path, not by import: the user's folder may have a `conf` of its own.
CONFIG_DIR = str(Path(__file__).resolve().parents[2] / "conf")
_PRIMARY = "overopt_command"
_TEXT = "tag:yaml.org,2002:str"
_GRID = "hydra.sweeper.params."

OPTIONS = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
OPTIONS.add_argument(
    "--config-dir", "-cd", metavar="DIR", help="holds experiment/NAME.yaml, for experiment=NAME"
)
OPTIONS.add_argument("--config-path", "-cp", metavar="DIR", help="holds NAME.yaml")
OPTIONS.add_argument("--config-name", "-cn", metavar="NAME", help="in place of an experiment")


class FileConfigSource(file_config_source.FileConfigSource):
    """Reads every file for Hydra, which keeps it in place of its own only under this name."""

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        try:
            text = file.read_text(encoding="utf-8-sig")
            header, group = self._get_header_dict(text), ".".join(Path(config_path).parts[:-1])
            if group.partition(".")[0] == "experiment" and not header["package"]:
                header["package"] = "_global_"
            package = (header["package"] or group).replace("_global_", "")
            tree = redaction.set_aside(package, _tree_of(text, package))
        except yaml.MarkedYAMLError as error:  # its own words quote the line, secret and all
            line = error.problem_mark.line + 1
            raise UserError(f"{file}, line {line}: {error.problem}.") from None
        except (OSError, ValueError, yaml.YAMLError) as error:
            raise UserError(f"{file} cannot be read ({error}).") from None
        return ConfigResult(self.provider, f"file://{self.path}", OmegaConf.create(tree), header)


def _tree_of(text: str, package: str) -> Any:
    loader = get_yaml_loader()(text)
    if (root := loader.get_single_node()) is None:
        return {}
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("it must hold keys and their values")
    _keep_text(root, package)
    return loader.construct_document(root)


def _keep_text(node: yaml.Node, key: str) -> None:
    if isinstance(node, yaml.MappingNode):
        for name, item in node.value:
            _keep_text(item, f"{key}.{name.value}".lstrip("."))
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _keep_text(item, key)
    elif key.startswith(_GRID):  # Hydra will parse it as it does a command line
        node.tag = _TEXT
        node.value = _for_the_grid(key.removeprefix(_GRID), node.value)
    elif node.tag.endswith(("int", "float", "bool")) and overrides.is_text(key):
        node.tag = _TEXT


def _for_the_grid(key: str, values: str) -> str:
    values = overrides.prepared(f"{key}={values}").partition("=")[2]
    if "${secret:" in values or (".arguments" in key and "oc.env:" in values):
        raise UserError(
            f"Hydra would store the value of {key} in clear, as it is in a preset's grid. Set it "
            "outside the grid, or sweep it on the command line."
        )
    return values


class _UsersFolders(SearchPathPlugin):
    """Before ours, so that a preset of the user's is never passed over for its namesake."""

    folders: ClassVar[list[Path]] = []

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for folder in self.folders:
            search_path.prepend("user", f"file://{folder}", SearchPathQuery(provider="main"))


Plugins.instance().register(_UsersFolders)
SourcesRegistry.instance().types["file"] = FileConfigSource


@contextmanager
def chosen(options: argparse.Namespace) -> Iterator[str]:
    """Within it Hydra finds the user's folders. Gives the name of the config to compose."""
    given = filter(None, (options.config_path, options.config_dir))
    folders = [Path(folder).expanduser().absolute() for folder in given]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is no folder. Give the one that holds your presets.")
    primary = _read("config", [])
    if options.config_name or (options.config_path and (folders[0] / "config.yaml").is_file()):
        primary = _as_experiment(_read(options.config_name or "config", folders), primary)
    ConfigStore.instance().store(_PRIMARY, primary)
    _UsersFolders.folders = folders
    try:
        yield _PRIMARY
    finally:
        _UsersFolders.folders = []


def _read(name: str, folders: list[Path]) -> Any:
    for folder in (*folders, CONFIG_DIR):
        if (source := FileConfigSource("user", str(folder))).is_config(name):
            return OmegaConf.to_container(source.load_config(name).config)
    raise UserError(f"There is no preset {name}. Give the folder that holds it in --config-path.")


def _as_experiment(theirs: dict[str, Any], ours: dict[str, Any]) -> Any:
    """Hydra would use theirs alone, with none of our keys, checks or report."""
    entries = []
    for entry in theirs.get("defaults", []):
        if Path(CONFIG_DIR, "experiment", f"{entry}.yaml").is_file():
            entry = f"experiment/{entry}"
        if str(entry).lstrip("/") not in ("config", "overopt_defaults"):
            entries.append(entry)
    groups = {name.lstrip("/") for entry in entries if isinstance(entry, dict) for name in entry}
    choices = {"labels": "biased", "defence": "none", "experiment": None}
    lacking = [{group: choice} for group, choice in choices.items() if group not in groups]
    quiet = [entry for entry in ours["defaults"] if "override" in str(entry)]
    defaults = ["overopt_defaults", *lacking, *entries, *quiet]
    if "_self_" not in entries:  # last, but for the overrides, which must end the list
        defaults.insert(sum("{'override " not in str(entry) for entry in defaults), "_self_")
    return OmegaConf.merge(ours, theirs, {"defaults": defaults})
