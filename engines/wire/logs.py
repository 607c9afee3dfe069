"""Logs go to standard error: readable on a terminal, and a line of JSON each elsewhere.

Both renderers escape control characters, so that no user's text can forge a line.
"""

import logging
import os
import sys
from contextlib import suppress
from typing import Literal

import msgspec
import structlog
from structlog.typing import EventDict, Processor

Level = Literal["debug", "info", "warning", "error"]


def configure_logs(level: Level = "info") -> None:
    processors: list[Processor] = [structlog.processors.add_log_level, structlog.processors.format_exc_info]
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(
            sort_keys=False, repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
        )
        processors += [structlog.processors.TimeStamper("%H:%M:%S", utc=False), renderer]
    else:
        processors += [structlog.processors.TimeStamper("iso", key="time"), _json]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *names: _Stderr(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Forward()], level=logging.WARNING, force=True)


def audit(action: str, **facts: object) -> None:
    """Written whatever the log's level."""
    structlog.wrap_logger(None, wrapper_class=structlog.make_filtering_bound_logger("info")).info(
        "audit", action=action, **facts
    )


def _json(logger: object, method: str, event: EventDict) -> str:
    try:
        return msgspec.json.encode(event, enc_hook=str).decode()
    except UnicodeEncodeError:  # a path or a header that was not UTF-8
        return msgspec.json.encode({key: ascii(value) for key, value in event.items()}).decode()


class _Stderr:
    def _write(self, line: str) -> None:
        with suppress(OSError):  # a full disk or a closed pipe must not fail a request
            os.write(2, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = critical = exception = _write


class _Forward(logging.Handler):
    """Gives libraries' warnings the same form."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = {"cause": type(record.exc_info[1]).__name__} if record.exc_info else {}
        structlog.get_logger().warning(record.getMessage(), logger=record.name, **cause)
