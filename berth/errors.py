"""The error that a user can mend."""


class UserError(Exception):
    """Shown as one message, without a traceback. The command exits with status 2."""
