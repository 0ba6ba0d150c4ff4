"""What a tenant writes into an object cannot forge a log line or drive a terminal."""

import json
import logging

import pytest

from berth.logs import LogFormat, configure_logging

HOSTILE = "café\n2030-01-01 ERROR forged\x1b[2J\u202e"


@pytest.fixture
def log(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    yield logging.getLogger("berth.test")
    configure_logging()
    logging.captureWarnings(False)


def test_text_spells_control_characters_out(log, capsys):
    configure_logging()
    log.debug("hidden")
    log.info("pod %s", HOSTILE)
    log.error("failed", exc_info=ValueError(HOSTILE))
    first, second, *traceback = capsys.readouterr().err.splitlines()
    assert first.endswith(r"INFO    pod café\n2030-01-01 ERROR forged\x1b[2J\u202e")
    assert second.endswith("ERROR   failed")
    assert [line.startswith("    ") and line.isprintable() for line in traceback] == [True, True]


def test_json_keeps_the_message_and_verbosity_spares_libraries(log, capsys):
    configure_logging(2, LogFormat.JSON)
    logging.getLogger("some_library").debug("a token")
    log.debug("pod %s", HOSTILE)
    [line] = capsys.readouterr().err.splitlines()
    assert line.isprintable()
    assert (
        json.loads(line).items()
        >= {"level": "debug", "logger": "berth.test", "msg": f"pod {HOSTILE}"}.items()
    )
