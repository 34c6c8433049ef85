"""The header by which a caller can name its record to an operator."""

from operator import attrgetter

from gateway.ledger.send import Verdict
from gateway.outcome import Status
from gateway.store.record import Record, State
from gateway.telemetry.reporter import Trace


def reference(trace: Trace) -> tuple[str, str] | None:
    """Its record's id. The ids of a split batch could overflow a header, so that has its own."""
    if len(trace.verdicts) == 1:
        record = _record_of(trace.verdicts[0], trace.details["team"])
        return record and ("Idempotency-Record", record.id)
    records = [r for verdict in trace.verdicts if (r := _record_of(verdict, trace.details["team"]))]
    newest = max((r for r in records if r.batch), key=attrgetter("created_at"), default=None)
    return ("Idempotency-Batch", newest.batch.id) if newest and newest.batch else None


def _record_of(verdict: Verdict, team: str) -> Record | None:
    """Unless it has been deleted, or is another team's."""
    record = verdict.record
    if record and verdict.status is Status.NOT_SENT:
        return record if record.kept_for or record.state is State.FAILED else None
    return None if record and verdict.status is Status.CONFLICT and record.team != team else record
