"""What an uncertain record keeps of the provider's answer."""

from typing import Any

from gateway.message.exact_json import Number
from gateway.message.summary import printable
from gateway.outcome import Outcome
from gateway.store.record import Record

# Every item of a batch keeps its own copy.
_MAX_BODY = 16384


def added(evidence: dict[str, Any] | None, outcome: Outcome) -> dict[str, Any] | None:
    """The first answer stays, since a later try says nothing about it. Confirmed items win."""
    evidence = dict(evidence or {})
    if answer := outcome.answer:
        evidence["last_answer" if "answer" in evidence else "answer"] = {
            "status": answer.status,
            "headers": dict(answer.headers),
            "body": answer.body[:_MAX_BODY].decode(errors="replace"),
            "complete": answer.readable and len(answer.body) <= _MAX_BODY,
        }
    if (progress := outcome.progress) and (progress.confirmed or not evidence.get("confirmed")):
        evidence |= {"progress": _plain(progress.details), "confirmed": progress.confirmed}
    return evidence or None


def has_confirmed_items(record: Record) -> bool:
    """Part of this batch is known to have gone out, so sending it again is sure to repeat that."""
    return bool(record.evidence and record.evidence.get("confirmed"))


def _plain(value: Any) -> Any:
    """Fit for any JSON library."""
    if isinstance(value, dict):
        return {printable(name): _plain(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_plain(element) for element in value]
    if isinstance(value, Number):
        return value.text
    if isinstance(value, int) and abs(value) >= 2**53:
        return str(value)
    return printable(value) if isinstance(value, str) else value
