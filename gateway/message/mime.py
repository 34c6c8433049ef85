"""Raw MIME messages: what stays the same when a sender builds one again.

This cuts bytes at boundaries and never decodes a part. The `email` package is more than ten times
slower on attachments and changes what it writes back, so it sees only header blocks.
"""

import base64
import email.errors
import email.header
import email.message
import email.parser
import re
from collections.abc import Iterator

from multipart import parse_options_header

_MAX_NESTING = 16
_MAX_PARTS = 1000
_MAX_HEAD = 1 << 18
_BLANK_LINE = re.compile(rb"(?:\A|\n)\r?\n")
_NEXT_HEADER = re.compile(rb"\n(?![ \t])")
_NEW_EACH_TIME = (b"date:", b"message-id:")


def from_base64(text: str | bytes) -> bytes | None:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return None


def stable_pieces(raw: bytes, nesting: int = 0) -> Iterator[tuple[bytes, bytes]]:
    """Tagged pieces that cover the whole message but its boundaries, Date and Message-ID."""
    blank = _BLANK_LINE.search(raw, 0, _MAX_HEAD)
    if blank is None or nesting > _MAX_NESTING:
        yield b"x", raw
        return
    lines, body = _NEXT_HEADER.split(raw[: blank.start()]), raw[blank.end() :]
    if nesting == 0:  # An attached message's Date is content.
        lines = [line for line in lines if not line.lower().startswith(_NEW_EACH_TIME)]
    type_line = next((line for line in lines if line.lower().startswith(b"content-type:")), b"")
    unfolded = re.sub(rb"\r?\n|\r$", b"", type_line.partition(b":")[2])
    kind, options = parse_options_header(unfolded.decode("latin-1").strip())
    boundary = options.pop("boundary", "").encode("latin-1")
    sections = _sections(body, boundary) if boundary and kind.startswith("multipart/") else None

    for line in lines:
        if sections and line is type_line:
            yield b"t", kind.encode()
            for name, value in options.items():
                yield b"o", f"{name}={value}".encode()
        else:
            yield b"h", line.removesuffix(b"\r")
    if sections:
        preamble, *parts, epilogue = sections
        yield b"(", preamble
        for part in parts:
            yield b"p", b""
            yield from stable_pieces(part, nesting + 1)
        yield b")", epilogue
    elif kind == "message/rfc822":
        yield b"m", b""
        yield from stable_pieces(body, nesting + 1)
    else:
        yield b"b", body


def _sections(body: bytes, boundary: bytes) -> list[bytes] | None:
    """The preamble, each part and the epilogue; None if the closing boundary never comes."""
    body = b"\n" + body
    sections, start = [], 0
    for found in re.finditer(rb"\n--%s(--)?[ \t]*(?=\r?\n|\Z)" % re.escape(boundary), body):
        section = body[start : found.start()].removesuffix(b"\r")
        sections.append(section.removeprefix(b"\r").removeprefix(b"\n"))
        start = found.end()
        if found[1]:
            return [*sections, body[start:]]
        if len(sections) > _MAX_PARTS:
            break
    return None


class Head:
    """The top-level headers of a raw message, decoded."""

    def __init__(self, raw: bytes) -> None:
        blank = _BLANK_LINE.search(raw, 0, _MAX_HEAD)
        text = raw[: blank.end() if blank else _MAX_HEAD].decode(errors="replace")
        self._headers: email.message.Message = email.parser.HeaderParser().parsestr(text)

    def get(self, name: str) -> str | None:
        if name not in self._headers:
            return None
        unfolded = re.sub(r"\r?\n", "", str(self._headers[name])).strip()
        try:
            return str(email.header.make_header(email.header.decode_header(unfolded)))
        except (email.errors.MessageError, LookupError, ValueError):
            return unfolded
