"""Logs on standard error, as text or JSON. Each entry is one line, whatever an object's author put in it."""

import json
import logging
import sys
from datetime import UTC, datetime
from enum import StrEnum

_OWN_PACKAGES = ("berth", "common", "crds", "elasticquota", "noderesourcetopology")


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


def printable(text: str) -> str:
    """With line breaks, terminal escapes and other invisible characters spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _time(record: logging.LogRecord) -> str:
    stamp = datetime.fromtimestamp(record.created, UTC)
    return stamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{_time(record)} {record.levelname:<7} {printable(record.getMessage())}"
        # Indented, so that no line of an exception's message passes for an entry.
        traceback = self.formatException(record.exc_info).split("\n") if record.exc_info else []
        return "\n    ".join([line, *map(printable, traceback)])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"ts": _time(record), "level": record.levelname.lower(), "logger": record.name}
        entry["msg"] = record.getMessage()
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logging(verbosity: int = 0, log_format: LogFormat = LogFormat.TEXT) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if log_format == LogFormat.JSON else _Text())
    # Never DEBUG for libraries: some log tokens at that level.
    logging.basicConfig(
        handlers=[handler], level=logging.INFO if verbosity > 1 else logging.WARNING, force=True
    )
    logging.captureWarnings(True)
    for package in _OWN_PACKAGES:
        logging.getLogger(package).setLevel(logging.DEBUG if verbosity else logging.INFO)
