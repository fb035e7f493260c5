"""The one error that is shown without a traceback."""


class UserError(Exception):
    """Bad input. The message names the cause and the fix."""
