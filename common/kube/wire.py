"""The envelopes of lists and watches. Objects stay raw, so that a bad one spoils only itself."""

import re
from typing import Any, TypeVar

import msgspec

from common.kube.errors import ApiError
from common.objects.record import Json, Wire

T = TypeVar("T")

_DEEPEST = 100
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')


class ListMeta(Wire, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Page(Wire, frozen=True):
    metadata: ListMeta
    items: list[msgspec.Raw] | None = None


class WatchEvent(Wire, frozen=True):
    type: str
    object: msgspec.Raw


class Identity(Wire, frozen=True):
    """What can be read of any object, however malformed the rest."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _Object(Wire, frozen=True):
    metadata: Identity = Identity()


def identify(data: Json) -> Identity:
    return decode_reply(data, _Object).metadata


def decode_reply(data: Json, envelope: type[T]) -> T:
    try:
        try:
            return msgspec.json.decode(data, type=envelope)
        except RecursionError:
            return msgspec.json.decode(_pruned(bytes(data)), type=envelope)
    except (ValueError, msgspec.DecodeError) as error:
        raise ApiError(0, f"the API server's reply is not readable: {error}") from error


def _pruned(data: bytes) -> bytes:
    """Null for what is nested absurdly. The API stores 10,000 levels, and the decoder cannot skip those."""
    kept: list[Any] = []
    depth = start = 0
    for token in _TOKEN.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _DEEPEST:
                kept += data[start : token.start()], b"null"
        elif token[0] in (b"]", b"}"):
            if depth == _DEEPEST:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])
