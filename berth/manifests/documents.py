"""Reads the YAML or JSON documents of a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from berth.errors import UserError


@dataclass(frozen=True)
class Document:
    content: Any
    where: str  # the file, for messages


def read_documents(path: Path) -> list[Document]:
    try:
        contents = list(yaml.safe_load_all(path.read_bytes()))
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"{path}: {error}") from None
    return [Document(content, str(path)) for content in contents if content is not None]
