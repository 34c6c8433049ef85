"""One line for each event: JSON, or text for a person on a terminal."""

import asyncio
import logging
import traceback
from datetime import UTC, datetime
from typing import Any, TextIO

import orjson

from gateway.telemetry.stdout import Stdout

Entry = dict[str, Any]

_DROPPED = "log_dropped"


class Logger:
    """The lines of one turn of the event loop share a write."""

    def __init__(self, stream: Stdout | TextIO) -> None:
        self._stream, self._loop = stream, asyncio.get_running_loop()
        self._render = _as_text if self._stream.isatty() else _as_json
        self._entries: list[Entry] = []
        self._dropped = 0

    def info(self, event: str, **fields: Any) -> None:
        self.write("info", event, fields)

    def warning(self, event: str, **fields: Any) -> None:
        self.write("warning", event, fields)

    def error(self, event: str, **fields: Any) -> None:
        self.write("error", event, fields)

    def write(self, level: str, event: str, fields: Entry) -> None:
        if not self._entries:
            self._loop.call_soon(self._flush)
        self._entries.append({"time": datetime.now(UTC), "level": level, "event": event, **fields})

    def _flush(self) -> None:
        entries, self._entries = self._entries, []
        try:
            self._stream.write("\n".join([*map(self._render, entries), ""]))
        except BlockingIOError:
            # A report of dropped lines can be dropped too; its count is not lost with it.
            self._dropped += sum(e["lines"] if e["event"] == _DROPPED else 1 for e in entries)
            return
        if self._dropped:
            self.warning(_DROPPED, lines=self._dropped)
            self._dropped = 0


def _as_json(entry: Entry) -> str:
    return orjson.dumps(entry, str, orjson.OPT_UTC_Z).decode()


def _as_text(entry: Entry) -> str:
    from structlog.dev import ConsoleRenderer  # Slow to import, and only a terminal needs it.

    plain = orjson.loads(_as_json(entry)) | {"timestamp": f"{entry['time'].astimezone():%X}"}
    del plain["time"]
    return ConsoleRenderer(pad_event_to=12, sort_keys=False)(None, "", plain)


def fault(error: BaseException) -> dict[str, str]:
    """Where an exception came from, without its text, which can quote a request."""
    frames = traceback.extract_tb(error.__traceback__)
    where = " > ".join(f"{frame.filename}:{frame.lineno}" for frame in frames[-4:])
    return {"error": type(error).__name__, "where": where}


class _Libraries(logging.Handler):
    def __init__(self, log: Logger) -> None:
        super().__init__(logging.WARNING)
        self._log, self._loop = log, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        # The template without its arguments: aiohttp's can hold a header line, API key and all.
        text = str(record.msg).partition("\n")[0]
        error = record.exc_info[1] if record.exc_info else None
        fields = {"name": record.name, "text": text, **(fault(error) if error else {})}
        if not self._loop.is_closed():  # A library may log from any thread, at any time.
            self._loop.call_soon_threadsafe(self._log.write, "warning", "library", fields)


def capture_libraries(log: Logger) -> None:
    logging.basicConfig(handlers=[_Libraries(log)], force=True)
