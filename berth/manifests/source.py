"""A file's text, whatever saved it, and the limits that every document is held to."""

import codecs
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from berth.errors import UserError

LARGEST_FILE = 512 * 2**20
DEEPEST = 200
TOO_DEEP = f"nested more than {DEEPEST} levels deep"
STANDARD_INPUT = Path("-")

# UTF-32 goes first, as its mark begins with UTF-16's. Without a mark, the zero bytes of ASCII tell.
_ENCODINGS = (
    (re.compile(re.escape(codecs.BOM_UTF32_LE) + rb"|[^\0]\0\0\0"), "utf-32-le"),
    (re.compile(re.escape(codecs.BOM_UTF32_BE) + rb"|\0\0\0[^\0]"), "utf-32-be"),
    (re.compile(re.escape(codecs.BOM_UTF16_LE) + rb"|[^\0]\0"), "utf-16-le"),
    (re.compile(re.escape(codecs.BOM_UTF16_BE) + rb"|\0[^\0]"), "utf-16-be"),
)
_CONTROL = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f]")


@dataclass(frozen=True)
class Source:
    name: str
    text: str = field(repr=False)

    def error(self, line: int, cause: str) -> UserError:
        return UserError(f"{self.name}:{line}: {cause}")

    def line_at(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1


def name_of(path: Path) -> str:
    return "<stdin>" if path == STANDARD_INPUT else str(path)


def read_source(path: Path) -> Source:
    name = name_of(path)
    if path.parts[:1] in (("http:",), ("https:",)):  # kubectl would fetch it
        raise UserError(f"{name.replace('/', '//', 1)}: Berth reads no URLs; download it first")
    try:
        data = _read(path)
    except OSError as error:
        raise UserError(f"{name}: {error.strerror or error}") from None
    if data is None:
        raise UserError(f"{name}: larger than {LARGEST_FILE // 2**20} MiB; split it")
    # Files that were joined with `cat` keep a byte order mark each, and DOS ends one with Ctrl-Z.
    text = _decode(name, data).replace("\ufeff", "").replace("\r\r\n", "\n").replace("\r\n", "\n")
    source = Source(name, text.replace("\r", "\n").rstrip("\0\x1a"))
    if found := _CONTROL.search(source.text):
        cause = f"control character {found[0]!r}; is this a binary file, or a terminal's output?"
        raise source.error(source.line_at(found.start()), cause)
    return source


def _read(path: Path) -> bytes | None:
    """None if it is too large. A pipe has no size to ask for."""
    if path == STANDARD_INPUT:
        data = sys.stdin.buffer.read(LARGEST_FILE + 1) if sys.stdin else b""
    elif path.stat().st_size > LARGEST_FILE:
        return None
    else:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
    return data if len(data) <= LARGEST_FILE else None


def _decode(name: str, data: bytes) -> str:
    encoding = next((encoding for start, encoding in _ENCODINGS if start.match(data)), "utf-8")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding == "utf-8":  # all that scheduling reads is ASCII, so a wrong guess changes nothing
            return data.decode("cp1252", errors="replace")
        line = data[: error.start].decode(encoding).count("\n") + 1
        raise UserError(f"{name}:{line}: not valid {encoding.upper()}: {error.reason}") from None
