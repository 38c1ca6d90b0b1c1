"""Logs go to standard error: readable on a terminal, and otherwise as lines of JSON."""

import contextlib
import os
import sys
from typing import Any

import structlog


class _StderrLogger:
    """One write a line, so that processes do not mix theirs. A failing log stops no alarm."""

    def __getattr__(self, level: str) -> Any:
        return self._write

    def _write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="replace"))


def configure_logging() -> None:
    terminal = sys.stderr.isatty()
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
            structlog.processors.format_exc_info,
            lambda _, __, fields: {name: v for name, v in fields.items() if v is not None},
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
            if terminal
            else structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda *_: _StderrLogger(),
    )
