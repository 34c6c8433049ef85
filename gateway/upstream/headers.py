"""Which headers cross the gateway, in each direction."""

import re

from multidict import CIMultiDict, istr

from gateway.message.answer import HeaderList
from gateway.message.request import Headers

_HOP_BY_HOP = (
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
)
# A copied length would truncate a re-written body, and a copied Expect would wait for ever.
_NOT_UPSTREAM = tuple(map(istr, (*_HOP_BY_HOP, "host", "content-length", "expect")))
_NOT_BACK = tuple(map(istr, (*_HOP_BY_HOP, "content-length", "idempotency-status")))
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_RAW_BYTE = re.compile(r"[\udc80-\udcff]")


def for_provider(headers: Headers) -> CIMultiDict[str]:
    return _without(_NOT_UPSTREAM, headers)


def for_caller(headers: Headers) -> HeaderList:
    kept = [
        (str(name), value if value.isprintable() else _writable(value))
        for name, value in _without(_NOT_BACK, headers).items()
    ]
    return tuple(kept)


def _without(dropped: tuple[str, ...], headers: Headers) -> CIMultiDict[str]:
    for value in headers.getall("Connection", ()):  # It can name further hop-by-hop headers.
        if value != "keep-alive":
            dropped += tuple(map(str.strip, value.split(",")))
    kept = CIMultiDict(headers)
    for name in filter(kept.__contains__, dropped):  # Lazily, since one may be named twice.
        del kept[name]
    return kept


def _writable(value: str) -> str:
    """An odd byte in a header must not cost the caller, or the store, the whole answer."""
    return _RAW_BYTE.sub(lambda raw: chr(ord(raw[0]) - 0xDC00), _CONTROL.sub(" ", value))
