"""Inflating a body, within a limit."""

import gzip
import io
import zlib

from gateway.message.errors import TooLargeError

_GZIP = ("gzip", "x-gzip")


def decoded(raw: bytes, content_encoding: str, limit: int) -> bytes | None:
    """The body without its Content-Encoding; None if that is unknown or the stream is broken."""
    encoding = content_encoding.strip().lower()
    try:
        if encoding in _GZIP:
            plain = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(limit + 1)
        elif encoding == "deflate":
            inflater = zlib.decompressobj()
            plain = inflater.decompress(raw, limit + 1)
            if len(plain) <= limit and (not inflater.eof or inflater.unused_data):
                return None
        else:
            return raw if encoding in ("", "identity") else None
    except (OSError, EOFError, zlib.error):
        return None
    if len(plain) > limit:
        raise TooLargeError
    return plain
