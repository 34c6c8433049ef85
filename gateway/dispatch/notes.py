"""What a send's log line says about it, warnings about its keys included. It changes no answer."""

from collections import Counter
from collections.abc import Sequence

from gateway.dispatch import problems
from gateway.dispatch.outgoing import Outgoing
from gateway.ledger.send import H, Item, Report, Verdict
from gateway.outcome import Status
from gateway.policy import SMTP
from gateway.telemetry.key_warnings import KeyWarning, RecentMessages
from gateway.telemetry.reporter import Trace


class Notes:
    def __init__(self) -> None:
        self._recent = RecentMessages()

    def take(self, send: Outgoing[H], report: Report[H], trace: Trace) -> None:
        """Writes into `trace` what became of a send."""
        verdicts, details = report.verdicts, trace.details
        send.remark(report, trace)
        statuses, warnings = send.statuses(verdicts), trace.warnings
        for item, verdict in zip(send.items, verdicts, strict=True):
            warnings.update(self._warnings(send, item, verdict))
            if send.policy.stamps and verdict.outcome and item.trail is None:
                warnings.add(KeyWarning.NOT_STAMPED)
        if conflicts := statuses.count(Status.CONFLICT):
            trace.conflicts = conflicts
            _note_conflicts(send, verdicts, trace)
        if len(statuses) > 1 or not verdicts:
            details["items"] = Counter(status.value for status in statuses)
            return
        key, record = send.items[0].key, verdicts[0].record
        if key and not ("@" in key or "%40" in key or KeyWarning.RECIPIENT_AS_KEY in warnings):
            details["key"] = key
        if record:
            details["record"] = record.id
            if record.reason:
                details["reason"] = record.reason.value

    def _warnings(self, send: Outgoing[H], item: Item, verdict: Verdict) -> Sequence[KeyWarning]:
        key, record = item.key, verdict.record
        if key is None or item.keyed_by_content or item.one_off:
            return ()
        warnings = []
        if verdict.status is Status.REPLAYED and record and not item.is_message_of(record):
            warnings.append(KeyWarning.CHANGED_PAYLOAD)
        if verdict.forwarded:
            # An SMTP fingerprint leaves out the recipient, whom the part names.
            message = item.fingerprint, item.part if send.route == SMTP else ""
            if self._recent.had_another_key(send.whose.team, message, key):
                warnings.append(KeyWarning.NEW_KEY_PER_ATTEMPT)
        could_be_one = "@" in key or key.lstrip("+").isdigit()
        if could_be_one and key.lower() in map(str.lower, item.summary.to):
            warnings.append(KeyWarning.RECIPIENT_AS_KEY)
        return warnings


def _note_conflicts(send: Outgoing[H], verdicts: Sequence[Verdict], trace: Trace) -> None:
    for item, verdict in zip(send.items, verdicts, strict=True):
        if verdict.status is Status.CONFLICT and verdict.record:
            trace.details |= problems.difference(send, item, verdict.record)
            return
