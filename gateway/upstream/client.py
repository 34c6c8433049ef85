"""The client for one provider. It never repeats a request, follows a redirect or keeps a cookie."""

import asyncio
import io
import ssl
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import aiohttp
from yarl import URL

from gateway.message import compression
from gateway.message.answer import Answer
from gateway.message.errors import TooLargeError
from gateway.message.request import Request
from gateway.upstream import headers as crossing
from gateway.upstream.attempt import Attempt, NoAnswer, OneShotConnector, current_attempt

T = TypeVar("T")
HeaderPairs = list[tuple[str, str]]

MAX_ANSWER = 4 << 20
_CONNECT_SECONDS = 10
# A request that meets the provider closing an idle connection is unknown, like any other loss.
# So connections are dropped well before any provider would drop them.
_IDLE_SECONDS = 1
_LARGE_BODY = 1 << 18


@dataclass(frozen=True, slots=True)
class Link:
    """How to reach a provider."""

    url: str  # With no trailing slash.
    connections: int = 256
    ca_file: Path | None = None
    proxy: str | None = None


class SigningError(Exception):
    pass


class Signer(Protocol):
    def sign(self, method: str, url: str, headers: HeaderPairs, body: bytes) -> HeaderPairs:
        """May block. Raises SigningError."""


class Upstream:
    def __init__(self, link: Link, signer: Signer | None = None) -> None:
        self._link, self._signer = link, signer
        self._loop = asyncio.get_running_loop()
        self._attempts: set[Attempt] = set()
        self._ended = False
        self._session = aiohttp.ClientSession(
            connector=OneShotConnector(
                limit=link.connections,
                keepalive_timeout=_IDLE_SECONDS,
                ssl=ssl.create_default_context(cafile=link.ca_file) if link.ca_file else True,
            ),
            proxy=link.proxy,
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_line_size=65536,
            max_field_size=65536,
        )

    async def call(self, request: Request, deadline: float) -> Answer | NoAnswer:
        """The whole answer, uncompressed. `deadline` is on the event loop's clock."""
        headers = [h for h in crossing.for_provider(request.headers) if not _asks_encoding(h[0])]
        headers.append(("Accept-Encoding", "identity"))
        # A status is an answer even if its body never ends, so it is kept before the body is read.
        heard: list[Answer] = []

        async def read(response: aiohttp.ClientResponse) -> Answer:
            heard.append(Answer(response.status, _plain_headers(response), b"", readable=False))
            if (body := await _plain_body(response)) is not None:
                heard[0].body, heard[0].readable = body, True
            return heard[0]

        ended = await self._attempt(request, headers, None, deadline, read)
        return heard[0] if heard else ended

    async def relay(
        self,
        request: Request,
        upload: AsyncIterable[bytes] | None,
        deadline: float,
        deliver: Callable[[aiohttp.ClientResponse], Awaitable[T]],
    ) -> T | NoAnswer:
        """Streams `upload`, if given, in place of the body, and hands the answer to `deliver`."""
        headers = crossing.for_provider(request.headers)
        if upload is not None and (length := request.headers.get("Content-Length")):
            headers.append(("Content-Length", length))
        return await self._attempt(request, headers, upload, deadline, deliver)

    def end_attempts(self) -> None:
        """Ends those under way as if they had timed out, and starts no more."""
        self._ended = True
        for attempt in self._attempts:
            attempt.expire()

    async def close(self) -> None:
        await self._session.close()

    async def _attempt(
        self,
        request: Request,
        headers: HeaderPairs,
        upload: AsyncIterable[bytes] | None,
        deadline: float,
        use: Callable[[aiohttp.ClientResponse], Awaitable[T]],
    ) -> T | NoAnswer:
        # Checked first, because a pooled connection would be written to before any timer fires.
        if self._ended or self._loop.time() >= deadline:
            return NoAnswer(connected=False, timed_out=True, cause="no time was left to try")
        attempt = Attempt()
        current_attempt.set(attempt)
        self._attempts.add(attempt)
        timer = self._loop.call_at(deadline, attempt.expire)
        try:
            async with attempt.timeout:
                url, body = self._link.url + request.target, request.body
                if self._signer:
                    sign = self._signer.sign
                    headers = await asyncio.to_thread(sign, request.method, url, headers, body)
                async with self._session.request(
                    request.method,
                    URL(url, encoded=True),
                    headers=headers,
                    # A large body goes in pieces, so that other requests get their turns.
                    data=upload or (io.BytesIO(body) if len(body) > _LARGE_BODY else body or None),
                    allow_redirects=False,
                ) as response:
                    return await use(response)
        except SigningError as error:
            return NoAnswer(connected=False, timed_out=False, cause=str(error))
        except Exception as error:
            return attempt.failure(error)
        finally:
            timer.cancel()
            self._attempts.discard(attempt)


def _asks_encoding(name: str) -> bool:
    return name.lower() == "accept-encoding"


def _plain_headers(response: aiohttp.ClientResponse) -> tuple[tuple[str, str], ...]:
    headers = crossing.for_caller(response.headers)
    if "Content-Encoding" in response.headers:
        return tuple(header for header in headers if header[0].lower() != "content-encoding")
    return headers


async def _plain_body(response: aiohttp.ClientResponse) -> bytes | None:
    chunks, size = [], 0
    while chunk := await response.content.readany():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_ANSWER:
            return None
    body = b"".join(chunks)
    # Some providers compress even when asked not to.
    if body and (encoding := response.headers.get("Content-Encoding")):
        with suppress(TooLargeError):
            return compression.decoded(body, encoding, MAX_ANSWER)
        return None
    return body
