"""Builds plain data from libyaml's events.

PyYAML's own loaders recurse without a limit, keep the last of two equal keys, and type scalars
otherwise than kubectl. Here each limit is checked as the event arrives, so a refusal is quick.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from berth.manifests.scalars import resolve, spelled
from berth.manifests.source import DEEPEST, TOO_DEEP, Source

LARGEST_EXPANSION = 64 * 2**20  # what a file's aliases may add to it
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_VALUE_SIZE = 16  # what a value counts for, beside its text
_MERGE, _NO_KEY = object(), object()
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}
# Pasted from a web page, they look like the space after a colon or in an indent, and are not.
_FALSE_SPACE = re.compile(r"(?:^|^-|:)([\xa0\u2000-\u200d\u202f\u2060\u3000])")


@dataclass(slots=True)
class _Node:
    value: Any
    size: int
    height: int = 0
    anchor: str | None = None
    key: Any = _NO_KEY  # of a mapping that waits for the value
    merged: list[dict[str, Any]] = field(default_factory=list)


def parse_yaml(source: Source) -> Iterator[tuple[Any, int, int]]:
    """Each document with the offsets of its start and end. A syntax error is a YAMLError."""
    builder, start = _Builder(), 0
    for event in yaml.parse(source.text, LOADER):
        try:
            if isinstance(event, yaml.DocumentStartEvent):
                builder.anchors.clear()
                start = _mark(event).index
            elif isinstance(event, yaml.DocumentEndEvent):
                yield builder.document, start, _mark(event).index
            else:
                builder.take(event)
        except ValueError as error:
            raise source.error(_mark(event).line + 1, str(error)) from None


def _mark(event: Any) -> Any:
    return event.start_mark


class _Builder:
    def __init__(self) -> None:
        self.document: Any = None
        self.anchors: dict[str, _Node] = {}
        self._open: list[_Node] = []
        self._expansion = 0

    def take(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            self._finish(_Node(self._scalar(event), _VALUE_SIZE + len(event.value), 0, event.anchor))
        elif isinstance(event, yaml.CollectionStartEvent):
            self._check_depth(1)
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Node(empty, _VALUE_SIZE, 1, event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent):
            node = self._open.pop()
            for merged in node.merged:  # its own keys win, and then the earlier merge
                node.value = merged | node.value
            self._finish(node)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._aliased(str(event.anchor)))

    def _scalar(self, event: yaml.ScalarEvent) -> Any:
        text = event.value
        if event.tag:
            return resolve(text) if event.tag in _TYPED_TAGS else text
        if event.style:
            return text
        if not text.isascii() and (found := _FALSE_SPACE.search(text)):
            raise ValueError(f"U+{ord(found[1]):04X} looks like a space and is not one; retype it")
        return _MERGE if text == "<<" and self._expects_key() else resolve(text)

    def _aliased(self, anchor: str) -> _Node:
        if (node := self.anchors.get(anchor)) is None:
            raise ValueError(f"alias *{anchor:.80} has no finished anchor before it in this document")
        self._check_depth(node.height)
        self._expansion += node.size
        if self._expansion > LARGEST_EXPANSION:
            raise ValueError(f"aliases expand to more than {LARGEST_EXPANSION // 2**20} MiB")
        return node

    def _check_depth(self, more: int) -> None:
        if len(self._open) + more > DEEPEST:
            raise ValueError(TOO_DEEP)

    def _expects_key(self) -> bool:
        return bool(self._open) and isinstance(self._open[-1].value, dict) and self._open[-1].key is _NO_KEY

    def _finish(self, node: _Node) -> None:
        if node.anchor and node.value is not _MERGE:
            self.anchors[node.anchor] = node
        self._add(node)

    def _add(self, node: _Node) -> None:
        if not self._open:
            self.document = node.value
            return
        parent = self._open[-1]
        parent.size += node.size
        if node.height >= parent.height:
            parent.height = node.height + 1
        if isinstance(parent.value, list):
            parent.value.append(node.value)
        elif parent.key is _NO_KEY:
            parent.key = _key(node.value, parent.value)
        else:
            if parent.key is _MERGE:
                parent.merged += _mappings(node.value)
            else:
                parent.value[parent.key] = node.value
            parent.key = _NO_KEY


def _key(value: Any, mapping: dict[str, Any]) -> object:
    if value is _MERGE:
        return value
    if isinstance(value, dict | list):
        raise ValueError("a key must be text; if this is a template, render it first")
    if (key := spelled(value)) in mapping:
        hint = "; is a --- missing between two objects?" if key in ("apiVersion", "kind") else ""
        raise ValueError(f"the key {key!r:.80} is given twice{hint}")
    return key


def _mappings(value: Any) -> list[dict[str, Any]]:
    mappings = value if isinstance(value, list) else [value]
    if not all(isinstance(mapping, dict) for mapping in mappings):
        raise ValueError("<< merges only mappings")
    return mappings
