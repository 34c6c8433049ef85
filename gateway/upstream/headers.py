"""Which headers cross the gateway, in each direction."""

import re

from multidict import CIMultiDict

from gateway.message.answer import HeaderList
from gateway.message.request import Headers

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
# A copied length would truncate a re-written body, and a copied Expect would wait for ever.
_NOT_UPSTREAM = _HOP_BY_HOP | {"host", "content-length", "expect"}
_NOT_BACK = _HOP_BY_HOP | {"content-length", "idempotency-status"}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_RAW_BYTE = re.compile(r"[\udc80-\udcff]")


def for_provider(headers: Headers) -> CIMultiDict[str]:
    dropped = _with_named(_NOT_UPSTREAM, headers)
    return CIMultiDict([pair for pair in headers.items() if pair[0].lower() not in dropped])


def for_caller(headers: Headers) -> HeaderList:
    dropped = _with_named(_NOT_BACK, headers)
    kept = [
        (str(name), value if value.isprintable() else _writable(value))
        for name, value in headers.items()
        if name.lower() not in dropped
    ]
    return tuple(kept)


def _with_named(dropped: frozenset[str], headers: Headers) -> frozenset[str]:
    """`Connection` can name further hop-by-hop headers."""
    for value in headers.getall("Connection", ()):
        if value != "keep-alive":
            dropped = dropped.union(name.strip() for name in value.lower().split(","))
    return dropped


def _writable(value: str) -> str:
    """An odd byte in a header must not cost the caller, or the store, the whole answer."""
    return _RAW_BYTE.sub(lambda raw: chr(ord(raw[0]) - 0xDC00), _CONTROL.sub(" ", value))
