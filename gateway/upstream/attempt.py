"""Telling "not sent" from "unknown".

The type of a client's exception cannot: aiohttp raises a connect error after a request that it
delivered and then tried again, and the same timeout for a full pool as for a silent provider.
One fact can: whether this attempt ever had a connection.
"""

import asyncio
import socket
import struct
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp.connector import Connection


@dataclass(frozen=True, slots=True)
class NoAnswer:
    connected: bool  # If not, nothing was sent.
    timed_out: bool
    cause: str  # Safe to show: it never quotes the request.


class Attempt:
    """One request, on at most one connection."""

    __slots__ = ("connection", "timed_out", "timeout")

    def __init__(self) -> None:
        self.connection: Connection | None = None
        self.timeout = asyncio.timeout(None)
        self.timed_out = False

    def expire(self) -> None:
        if self.timed_out:
            return
        self.timed_out = True
        self.timeout.reschedule(0)
        # Closing would go on flushing the request, to arrive after the caller was told of a
        # timeout. A reset discards it. There is no transport once it is back in the pool.
        if self.connection and (transport := self.connection.transport):
            if own_socket := transport.get_extra_info("socket"):
                with suppress(OSError):
                    no_linger = struct.pack("ii", 1, 0)
                    own_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            transport.abort()

    def failure(self, error: Exception) -> NoAnswer:
        connected = self.connection is not None
        if self.timed_out or isinstance(error, TimeoutError):
            return NoAnswer(connected, True, "timed out" if connected else "no connection in time")
        return NoAnswer(connected, False, _cause(error))


current_attempt: ContextVar[Attempt] = ContextVar("current_attempt")


class _SecondConnectionError(Exception):
    pass


class OneShotConnector(aiohttp.TCPConnector):
    """Notes each attempt's connection, and refuses it another: aiohttp repeats some requests."""

    async def connect(self, *arguments: Any, **options: Any) -> Connection:
        attempt = current_attempt.get()
        if attempt.connection is not None:
            raise _SecondConnectionError
        attempt.connection = await super().connect(*arguments, **options)
        return attempt.connection


def _cause(error: Exception) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return "its TLS certificate is not trusted"
        case aiohttp.ClientSSLError():
            return "the TLS handshake failed"
        case aiohttp.ClientConnectorDNSError():
            return "its host name does not resolve"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientProxyConnectionError():
            return "the proxy cannot be reached"
        case aiohttp.ClientConnectorError():
            return (error.os_error.strerror or "no connection").partition(" (")[0].lower()
        case aiohttp.ClientResponseError():
            return "its answer is not valid HTTP"
        case aiohttp.ClientError() | OSError() | _SecondConnectionError():
            return "the connection was lost"
    return type(error).__name__
