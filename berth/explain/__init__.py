"""Read-only views of a scheduler core, as records that are also the commands' JSON output."""


class NotFoundError(Exception):
    """What was asked about does not exist."""
