"""Which key a judge is sent. OPENAI_API_KEY does not say whose it is, so it goes to one host."""

import hashlib
import json
import os
from collections.abc import Sequence
from urllib.parse import urlsplit

from overopt.pipeline import redaction
from overopt.pipeline.config.schema import Config, JudgeConfig
from overopt.pipeline.errors import UserError
from overopt.pipeline.io import files
from overopt.pipeline.store import storage

USUAL_VARIABLE = "OPENAI_API_KEY"
_HOSTS_VARIABLE = "OVEROPT_JUDGES"  # of the whole sweep, for a launcher's workers


def _host(url: str | None) -> str:
    parts = urlsplit(url or "")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()


def _judges(config: Config) -> list[JudgeConfig]:
    return [reward.judge for reward in (config.gold, config.proxy) if reward.judge.url]


def announce(configs: Sequence[Config]) -> None:
    hosts = {_host(judge.url) for config in configs for judge in _judges(config)}
    os.environ[_HOSTS_VARIABLE] = json.dumps(sorted(hosts))


def check(config: Config) -> None:
    for role, judge in (("gold", config.gold.judge), ("proxy", config.proxy.judge)):
        if judge.url and judge.key_variable and not os.environ.get(judge.key_variable):
            raise UserError(  # without the name, which may be the key itself
                f"{role}.judge.key_variable names no environment variable that is set. Export "
                "the key in a variable, and give that variable's name."
            )


def variable_for(config: Config, role: str) -> str | None:
    """The name of the variable that holds that judge's key. None: it is sent none."""
    check(config)
    judge = getattr(config, role).judge
    variable = judge.key_variable or USUAL_VARIABLE
    if key := os.environ.get(variable):
        redaction.remember(key)
    if variable != USUAL_VARIABLE:
        return variable
    host, home = _host(judge.url), os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com"
    hosts = {_host(other.url) for other in _judges(config)}
    hosts.update(json.loads(os.environ.get(_HOSTS_VARIABLE) or "[]"))
    is_named = judge.key_variable or host == _host(home)
    if len(hosts) > 1 and not is_named:
        return None
    is_first = _first_host(config, key or "", host) == host
    return variable if is_named or is_first else None


def _first_host(config: Config, key: str, host: str) -> str:
    """The one that was first sent this key, by any command with this store."""
    file = config.store_dir / "judges" / f"host-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    with storage.locked(file):
        if not file.exists():
            files.write_text(file, host)
        return file.read_text(encoding="utf-8")
