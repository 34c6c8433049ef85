"""A request as it arrived, and the same request once its body is parsed."""

from dataclasses import dataclass
from typing import Any

from multidict import CIMultiDict, CIMultiDictProxy
from multipart import parse_options_header

from gateway.message import exact_json
from gateway.message.forms import NO_FIELDS, Form, parse_multipart, parse_urlencoded

Headers = CIMultiDict[str] | CIMultiDictProxy[str]
_NO_HEADERS: Headers = CIMultiDictProxy(CIMultiDict())


@dataclass(slots=True)
class Request:
    """What goes upstream. `path` is spelled as the caller spelled it, less the prefix."""

    method: str
    path: str
    query: str
    headers: Headers
    body: bytes = b""

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    def with_body(self, body: bytes) -> "Request":
        """The same request with a re-written, uncompressed body."""
        headers = CIMultiDict(self.headers)
        for outdated in ("Content-Encoding", "Content-MD5", "Content-Digest", "Digest"):
            headers.popall(outdated, None)
        return Request(self.method, self.path, self.query, headers, body)


@dataclass(slots=True)
class Message:
    """What keys, fingerprints and presets read."""

    path: str  # Normalised.
    body: Any  # A JSON value, a Form, or bytes if it is neither.
    headers: Headers
    query: Form
    text: bytes = b""  # The body before parsing, inflated.
    query_text: str = ""

    def item(self, value: Any) -> "Message":
        """One item of a batch. It has no headers or query, so only body sources find its key."""
        return Message(self.path, value, _NO_HEADERS, NO_FIELDS)


def parse(request: Request, path: str, text: bytes | None, max_depth: int) -> Message:
    """`text` is the inflated body, or None if it could not be inflated."""
    query = parse_urlencoded(request.query.encode()) if request.query else NO_FIELDS
    if text is None:
        return Message(path, request.body, request.headers, query, request.body, request.query)
    try:
        # Whatever the Content-Type says: curl labels JSON a form, and some SDKs send no label.
        body = exact_json.loads(text, max_depth)
    except ValueError:
        body = _form(text, request.headers.get("Content-Type", "")) or text
    return Message(path, body, request.headers, query, text, request.query)


def _form(text: bytes, content_type: str) -> Form | None:
    kind, options = parse_options_header(content_type)
    if kind == "multipart/form-data":
        return parse_multipart(text, options.get("boundary", ""))
    if kind == "application/x-www-form-urlencoded" and b"=" in text:
        return parse_urlencoded(text)
    return None
