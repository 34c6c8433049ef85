"""Taking a request in, within `limits`."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from gateway.config.schema import Limits
from gateway.message import compression
from gateway.message.errors import TooLargeError
from gateway.proxy import problems
from gateway.proxy.problems import RefusedError


class Intake:
    """Counts the requests under way, and the bytes that they hold."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.requests = 0
        self.buffered = 0
        self.draining = False
        self._idle = asyncio.Event()

    def admit(self) -> "Ticket":
        if self.draining:
            raise RefusedError(problems.overloaded("The gateway is shutting down"))
        if self.requests >= self.limits.requests:
            cause = f"The gateway is at limits.requests ({self.limits.requests})"
            raise RefusedError(problems.overloaded(cause))
        self.requests += 1
        return Ticket(self)

    def release(self, size: int) -> None:
        self.requests -= 1
        self.buffered -= size
        if self.draining and not self.requests:
            self._idle.set()

    async def drain(self) -> None:
        """Admits no more, and returns once the last request has been answered."""
        self.draining = True
        if self.requests:
            await self._idle.wait()


class Ticket:
    """One admitted request's share of the limits. Leaving its `with` gives the share back."""

    __slots__ = ("_intake", "_size", "limits", "upload_problem")

    def __init__(self, intake: Intake) -> None:
        self._intake, self.limits = intake, intake.limits
        self._size = 0
        self.upload_problem: RefusedError | None = None

    def __enter__(self) -> "Ticket":
        return self

    def __exit__(self, *_: object) -> None:
        self._intake.release(self._size)

    async def read(self, incoming: web.BaseRequest) -> bytes:
        if incoming.content.is_eof():  # It came with its headers, as most do.
            return self._hold(await self.next_chunk(incoming))
        # Charged as it arrives, so that a caller cannot take the memory by merely declaring it.
        self._check_room(incoming.content_length or 0)
        _invite_body(incoming)
        chunks = []
        try:
            async with asyncio.timeout(self.limits.body_timeout):
                while chunk := await self.next_chunk(incoming):
                    chunks.append(self._hold(chunk))
        except TimeoutError:
            raise RefusedError(problems.too_slow(self.limits.body_timeout)) from None
        return b"".join(chunks)

    async def stream(self, incoming: web.BaseRequest) -> AsyncIterator[bytes]:
        """The body in pieces, none kept. Its reader only sees it fail, so this notes why."""
        _invite_body(incoming)
        seconds = self.limits.body_timeout
        try:
            while not incoming.content.at_eof():
                async with asyncio.timeout(seconds):
                    chunk = await self.next_chunk(incoming)
                if chunk:
                    yield chunk
        except TimeoutError:
            self.upload_problem = RefusedError(problems.too_slow(seconds))
            raise self.upload_problem from None

    async def inflate(self, body: bytes, encoding: str) -> bytes | None:
        """The body without its Content-Encoding; None if that cannot be undone."""
        limit = self.limits.body
        try:
            text = await asyncio.to_thread(compression.decoded, body, encoding, limit)
        except TooLargeError:
            raise RefusedError(problems.too_large(limit, "inflates to")) from None
        if text and text is not body:
            self._check_memory(len(text))
            self._charge(len(text))
        return text

    async def next_chunk(self, incoming: web.BaseRequest) -> bytes:
        """All that has arrived of the body. It is charged to no limit."""
        try:
            return await incoming.content.readany()
        except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
            raise RefusedError(
                problems.bad_request("The body was cut short or malformed")
            ) from None

    def _hold(self, chunk: bytes) -> bytes:
        self._check_room(len(chunk))
        self._charge(len(chunk))
        return chunk

    def _check_room(self, size: int) -> None:
        if self._size + size > self.limits.body:
            raise RefusedError(problems.too_large(self.limits.body))
        self._check_memory(size)

    def _charge(self, size: int) -> None:
        self._size += size
        self._intake.buffered += size

    def _check_memory(self, size: int) -> None:
        if self._intake.buffered + size > (limit := self.limits.buffered):
            cause = f"This body would take the gateway past limits.buffered ({limit} bytes)"
            raise RefusedError(problems.overloaded(cause))


def _invite_body(incoming: web.BaseRequest) -> None:
    expects = incoming.headers.get("Expect", "").lower() == "100-continue"
    if expects and incoming.version == HttpVersion11 and incoming.transport:
        incoming.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
