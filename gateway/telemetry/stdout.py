"""Standard output that never waits for its reader: a stuck log shipper must not stop the mail."""

import asyncio
import os
import select
from contextlib import suppress

_MAX_BACKLOG = 8 << 20
_DESCRIPTOR = 1
_RETRY_SECONDS = 0.02


class Stdout:
    """The descriptor is not made non-blocking, which would change it for all who share it."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._backlog = bytearray()

    def isatty(self) -> bool:
        return os.isatty(_DESCRIPTOR)

    def write(self, lines: str) -> None:
        """Raises BlockingIOError, and takes none of it, if the reader is too far behind."""
        if len(self._backlog) >= _MAX_BACKLOG:
            raise BlockingIOError
        retrying = bool(self._backlog)
        self._backlog += lines.encode()
        if not retrying:
            self._pass_on()

    async def drain(self, seconds: float) -> None:
        deadline = self._loop.time() + seconds
        while self._backlog and self._loop.time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(_RETRY_SECONDS)

    def _pass_on(self) -> None:
        backlog = self._backlog
        with suppress(OSError):  # A full disk may have room again later.
            while backlog and select.select([], [_DESCRIPTOR], [], 0)[1]:
                # A pipe that is ready takes this much without waiting, and in one piece.
                end = backlog.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
                del backlog[: os.write(_DESCRIPTOR, backlog[:end])]
        if backlog:
            self._loop.call_later(_RETRY_SECONDS, self._pass_on)
