"""aiohttp's low-level server, set up for a proxy."""

import asyncio

from aiohttp import web

from gateway.proxy.front import Front

# Longer than a load balancer's usual 60 s, so that it is the one to close an idle connection.
_KEEPALIVE_SECONDS = 75


class ProxyServer(web.Server):
    def __init__(self, front: Front) -> None:
        # A caller that hangs up cancels nothing.
        super().__init__(front.handle, handler_cancellation=False)
        self.front = front

    def __call__(self) -> web.RequestHandler:
        return _Connection(self)


class _Connection(web.RequestHandler):
    def __init__(self, server: ProxyServer) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,  # The provider gets the bytes that the caller sent.
            keepalive_timeout=_KEEPALIVE_SECONDS,
        )
        self._front = server.front

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp's own answer to a parser error echoes the line, which may hold an API key."""
        if status != 400:
            return super().handle_error(request, status, exc, message)
        response = self._front.malformed()
        response.force_close()
        return response
