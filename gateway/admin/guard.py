"""Who may use /api. It shows message content and can free keys, so it is closed unless safe."""

import hmac
import ipaddress
import re

from aiohttp import web

from gateway.admin.responses import ApiError
from gateway.config.schema import Admin

_FORWARDING = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via")
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")


def check(request: web.Request, settings: Admin) -> None:
    if settings.token:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given, wanted = (t.encode(errors="replace") for t in (token.strip(), settings.token))
        if scheme.lower() != "bearer" or not hmac.compare_digest(given, wanted):
            raise ApiError(401, "UNAUTHORIZED", "Send admin.token as a Bearer token")
    elif objection := _unsafe_without_token(request, settings):
        raise ApiError(403, "FORBIDDEN", f"Set admin.token to use the API {objection}")


def _unsafe_without_token(request: web.Request, settings: Admin) -> str | None:
    """A browser or a proxy on this machine can be made to speak for a stranger."""
    host = request.headers.get("Host", "")
    parts = _HOST.fullmatch(host)
    if not _is_loopback(settings.listen.host):
        return "on a port that is not bound to loopback"
    if not parts or not _is_loopback(parts[1] or parts[2]):
        return "under a host name other than localhost"
    if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        return "from another site"
    if any(name in request.headers for name in _FORWARDING):
        return "through a proxy"
    return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
