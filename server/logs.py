"""The service's log on stderr: one JSON object a line, or plain lines on a terminal."""

from __future__ import annotations

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from tilewright.server.settings import Settings


def event(log: logging.Logger, name: str, level: int = logging.INFO, /, **facts: object) -> None:
    log.log(level, name, extra={"facts": facts})


def configure(settings: Settings) -> None:
    as_text = settings.log_format == "text" or (
        settings.log_format == "auto" and sys.stderr.isatty()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if as_text else _Json())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("tilewright").setLevel(level)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry: dict[str, Any] = {"time": time, "level": record.levelname.lower()}
        entry |= {"logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry | getattr(record, "facts", {}), default=str)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        # Quoting keeps a caller's text from forging a line, or reaching the terminal as a code.
        facts = getattr(record, "facts", {})
        told = "".join(f" {name}={json.dumps(v, default=str)}" for name, v in facts.items())
        return f"{self.formatTime(record, '%H:%M:%S')} {record.levelname} {record.message}{told}"
