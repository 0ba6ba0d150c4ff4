"""The base of the views. Their fields are the JSON output, so none may be renamed or removed."""

import re

import msgspec

_NUMBER = re.compile(r"([0-9]{1,18})")


class View(msgspec.Struct, rename="camel", kw_only=True):
    pass


def natural(name: str) -> list[str | int]:
    """A sort key that puts node-2 before node-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(name))]
