"""Whether wandb is to be online, by its own settings and credentials."""

import os
from typing import Any

from overopt.pipeline.errors import UserError
from overopt.pipeline.io.environment import environment


def wandbs_own() -> Any:
    """What `wandb offline`, `wandb init` and the WANDB_ variables have set, as wandb reads it."""
    import wandb

    settings = wandb.Settings(silent=True)
    try:
        settings.update_from_system_settings()
        settings.update_from_env_vars(dict(os.environ))
    except (ValueError, wandb.errors.Error) as error:
        raise UserError(f"A WANDB_ variable cannot be used. Correct it: {error}") from None
    return settings


def resolve_mode(requested: str) -> str:
    if requested == "auto" and (own := wandbs_own().mode) in ("offline", "dryrun", "disabled"):
        return "disabled" if own == "disabled" else "offline"
    if requested not in ("auto", "online"):
        return requested
    if _is_logged_in():
        return "online"
    if requested == "auto":
        return "offline"
    raise UserError(
        "tracking.mode=online needs a wandb login. Run `wandb login`, set WANDB_API_KEY, "
        "or use tracking.mode=offline."
    )


def _is_logged_in() -> bool:
    """wandb looks for its own credentials, with no prompt and no connection."""
    quiet = {"WANDB_MODE": "online", "WANDB_SILENT": "true", "WANDB_ERROR_REPORTING": "false"}
    with environment(quiet):
        import wandb

        try:
            return bool(wandb.login(prompt=False, verify=False))
        except wandb.errors.Error as error:
            raise UserError(f"wandb's login cannot be used: {error}. Run `wandb login`.") from None
        finally:
            wandb.teardown()  # or it would keep these settings
