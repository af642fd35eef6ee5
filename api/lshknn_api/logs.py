"""Logs as JSON, one object a line."""

import json
import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

request_id: ContextVar[bytes] = ContextVar("request_id", default=b"")  # the threads that work for a request inherit it


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
            "process": record.process,
            "request_id": request_id.get().decode() or None,
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):  # without its text, which may quote a vector
            entry |= {"exception": type(error).__name__, "stack": "".join(traceback.format_tb(error.__traceback__))}
        return json.dumps({name: value for name, value in entry.items() if value is not None})


def configuration(level: str) -> dict[str, Any]:
    """For `logging.config.dictConfig`. Other libraries stay at warnings, as below those they show what they send."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": JsonFormatter}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"lshknn": {"level": level.upper()}, "elastic_transport": {"level": "ERROR"}},
    }
