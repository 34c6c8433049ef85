"""JSON that keeps every value exactly.

The usual parsers round long decimals, keep only the last of two members with one name, or refuse
half an emoji. Each of these would make two different messages look alike, or change a message on
its way through a batch.
"""

import codecs
import json
from collections.abc import Iterable
from dataclasses import dataclass
from json.encoder import encode_basestring
from typing import Any

from gateway.message.errors import BadMessageError

# The C parser holds the GIL until it next calls a hook. Past this size it gets one per integer,
# so that a long list of them, read in a thread, does not stall the event loop.
_LONG_TEXT = 1 << 20
# Python's own conversion refuses integers of thousands of digits, and is slow well before that.
_LONG_INTEGER = 500


@dataclass(frozen=True, slots=True)
class Number:
    """A number that `int` cannot stand for, as it was written."""

    text: str


class Repeated(dict[str, Any]):
    """An object that names a member twice. Reads as the last; `pairs` has them all."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def members(value: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    return value.pairs if isinstance(value, Repeated) else value.items()


def from_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    return value if len(value) == len(pairs) else Repeated(pairs)


def _integer(text: str) -> int | Number:
    return int(text) if len(text) < _LONG_INTEGER else Number(text)


_HOOKS: dict[str, Any] = {
    "object_pairs_hook": from_members,
    "parse_float": Number,
    "parse_constant": Number,  # Python senders write NaN, and their key must still be found.
}
_quick = json.JSONDecoder(**_HOOKS)
_thorough = json.JSONDecoder(**_HOOKS, parse_int=_integer)
_lenient = json.JSONDecoder(**_HOOKS, parse_int=_integer, strict=False)


def loads(raw: bytes, max_depth: int = 128, *, strict: bool = True) -> Any:
    """Raises ValueError if `raw` is not JSON, and BadMessageError if it nests too deeply.

    Unless `strict`, a string may hold raw control characters, and bytes that are not UTF-8.
    """
    text = raw.removeprefix(codecs.BOM_UTF8).decode(
        errors="strict" if strict else "surrogateescape"
    )
    try:
        value = _decode(text) if strict else _lenient.decode(text)
    except RecursionError:
        pass
    else:
        # Counting brackets is quicker than a walk, and spares most bodies one.
        if raw.count(b"[") + raw.count(b"{") <= max_depth or not _deeper(value, max_depth):
            return value
    raise BadMessageError(f"The JSON body nests deeper than limits.depth ({max_depth})")


def loads_or_none(raw: bytes) -> Any:
    try:
        return loads(raw)
    except (ValueError, BadMessageError):
        return None


def _decode(text: str) -> Any:
    if len(text) < _LONG_TEXT:
        try:
            return _quick.decode(text)
        except json.JSONDecodeError:
            raise
        except ValueError:  # An integer too long for `int`.
            pass
    return _thorough.decode(text)


def _deeper(value: Any, depth: int) -> bool:
    if isinstance(value, dict):
        value = [member for _, member in members(value)]
    elif not isinstance(value, list):
        return False
    return depth == 0 or any(
        _deeper(inner, depth - 1) for inner in value if isinstance(inner, (list, dict))
    )


def dumps(value: Any) -> bytes:
    # A lone surrogate has no UTF-8 form; backslashreplace happens to write its JSON escape.
    return _text(value).encode(errors="backslashreplace")


def _text(value: Any) -> str:
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, dict):
        pairs = [f"{encode_basestring(name)}:{_text(member)}" for name, member in members(value)]
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list | tuple):
        # In slices, so that a file sent as a list of integers is never a million strings at once.
        slices = [",".join(map(_text, value[n : n + 4096])) for n in range(0, len(value), 4096)]
        return f"[{','.join(slices)}]"
    if isinstance(value, Number):
        return value.text
    return str(value) if type(value) is int else json.dumps(value)
