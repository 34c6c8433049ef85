"""One line for each event: JSON, or text for a person on a terminal."""

import logging
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

import orjson
import structlog
from structlog.typing import EventDict, FilteringBoundLogger

Logger = FilteringBoundLogger


class _Sink:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, line: str) -> None:
        with suppress(OSError, ValueError):  # A full disk or a closed pipe must not fail a send.
            self._stream.write(line + "\n")
            self._stream.flush()

    info = warning = error = write


def make_logger(stream: TextIO | None = None) -> Logger:
    stream = stream or sys.stdout
    processors: list[Any] = [_as_json]
    if stream.isatty():
        processors = [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(pad_event_to=12, sort_keys=False),
        ]
    bound = structlog.make_filtering_bound_logger(logging.INFO)
    logger: Logger = structlog.wrap_logger(_Sink(stream), processors, bound).bind()
    return logger


def _as_json(_sink: Any, level: str, event: EventDict) -> str:
    line = {"time": datetime.now(UTC), "level": level, "event": event.pop("event"), **event}
    return orjson.dumps(line, default=str, option=orjson.OPT_UTC_Z).decode()


def fault(error: BaseException) -> dict[str, str]:
    """Where an exception came from, without its text, which can quote a request."""
    frames = traceback.extract_tb(error.__traceback__)
    where = " > ".join(f"{frame.filename}:{frame.lineno}" for frame in frames[-4:])
    return {"error": type(error).__name__, "where": where}


class _Libraries(logging.Handler):
    def __init__(self, log: Logger) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        # The template without its arguments: aiohttp's can hold a header line, API key and all.
        text = str(record.msg).partition("\n")[0]
        error = record.exc_info[1] if record.exc_info else None
        self._log.warning("library", name=record.name, text=text, **(fault(error) if error else {}))


def capture_libraries(log: Logger) -> None:
    logging.basicConfig(handlers=[_Libraries(log)], force=True)
