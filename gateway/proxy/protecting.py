"""A call on a protected route, from its body to its reply."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from gateway.ledger.ledger import Ledger
from gateway.ledger.send import Item, Result, Verdict
from gateway.message.answer import Answer
from gateway.message.errors import BadMessageError
from gateway.message.request import parse
from gateway.outcome import Status
from gateway.proxy import problems
from gateway.proxy.batch import overall
from gateway.proxy.call import Call, Reply
from gateway.proxy.identifying import identify
from gateway.proxy.intake import Ticket
from gateway.proxy.problems import RefusedError
from gateway.proxy.routing import Router
from gateway.proxy.sends import ProviderSend
from gateway.store.interface import StoreError
from gateway.telemetry.key_warnings import KeyWarning, RecentMessages
from gateway.telemetry.reporter import Reporter

# A larger body is read in a thread, so that it holds up nobody else.
_READ_INLINE = 1 << 17
_FORWARDED = (Result.SENT, Result.NOT_SENT, Result.IN_DOUBT, Result.UNPROTECTED)


class Protector:
    def __init__(self, router: Router, ledger: Ledger, reporter: Reporter) -> None:
        self._router, self._ledger, self._reporter = router, ledger, reporter
        self._recent = RecentMessages()

    async def read(self, call: Call, ticket: Ticket) -> ProviderSend | None:
        """None if the call is to be forwarded unprotected."""
        text: bytes | None = call.request.body
        depth = ticket.limits.depth
        if encoding := call.request.headers.get("Content-Encoding"):
            text = await ticket.inflate(call.request.body, encoding)
        if len(text or call.request.body) <= _READ_INLINE:
            return self._read(call, text, depth)
        return await asyncio.to_thread(self._read, call, text, depth)

    async def answer(self, send: ProviderSend) -> Reply | None:
        """None if the call is to be forwarded unprotected after all."""
        trace, observing = send.call.trace, send.policy.mode == "observe"
        trace.details["team"] = send.teams[0]
        try:
            verdicts = await self._ledger.process(send, send.call.destination.guard)
        except StoreError as error:
            self._reporter.store_failed("claim a key", error)
            if send.policy.on_store_error == "forward":
                return None
            if not observing:
                raise RefusedError(problems.STORE_UNAVAILABLE) from error
            trace.would = Status.REFUSED
            return None
        statuses = send.statuses(verdicts)
        self._note(send, verdicts, statuses)
        if observing:
            return _observed(send, verdicts, statuses)
        return send.reply(verdicts)

    def _read(self, call: Call, text: bytes | None, depth: int) -> ProviderSend | None:
        message = parse(call.request, call.path, text, depth)
        took = self._reporter.metrics.provider_time(call.destination.provider.name).observe
        try:
            return identify(call, message, self._router.teams, took)
        except (BadMessageError, RefusedError):
            if call.route.policy.mode == "enforce":
                raise
            call.trace.would = Status.REFUSED
            return None

    def _note(
        self, send: ProviderSend, verdicts: Sequence[Verdict], statuses: Sequence[Status]
    ) -> None:
        trace = send.call.trace
        trace.conflicts = statuses.count(Status.CONFLICT)
        warnings = trace.warnings = set()
        for item, verdict in zip(send.items, verdicts, strict=True):
            warnings.update(self._warnings(send, item, verdict))
        if len(statuses) > 1 or not verdicts:
            trace.details["items"] = Counter(status.value for status in statuses)
            return
        key, record = send.items[0].key, verdicts[0].record
        if key and "@" not in key and KeyWarning.RECIPIENT_AS_KEY not in warnings:
            trace.details["key"] = key
        if record:
            trace.details["record"] = record.id
            if record.reason:
                trace.details["reason"] = record.reason.value

    def _warnings(self, send: ProviderSend, item: Item, verdict: Verdict) -> list[KeyWarning]:
        key, result, record = item.key, verdict.result, verdict.record
        if key is None or item.keyed_by_content:
            return []
        warnings = []
        if result is Result.REPLAYED and record and record.fingerprint != item.fingerprint:
            warnings.append(KeyWarning.CHANGED_PAYLOAD)
        team = send.teams[0]
        if result in _FORWARDED and self._recent.had_another_key(team, item.fingerprint, key):
            warnings.append(KeyWarning.NEW_KEY_PER_ATTEMPT)
        could_be_one = "@" in key or key.lstrip("+").isdigit()
        if could_be_one and key.lower() in map(str.lower, send.summary(item).to):
            warnings.append(KeyWarning.RECIPIENT_AS_KEY)
        return warnings


def _observed(
    send: ProviderSend, verdicts: Sequence[Verdict], statuses: Sequence[Status]
) -> Reply | None:
    """In observe mode the whole request goes upstream, and its answer comes back as it is."""
    as_usual = all(verdict.result in _FORWARDED for verdict in verdicts) and (
        len(statuses) == len(verdicts)
    )
    status = overall(statuses)
    if not as_usual:
        send.call.trace.would, status = status, Status.UNPROTECTED
    if send.heard is None:
        return None
    if isinstance(send.heard, Answer) and send.heard.readable:
        return Reply(send.heard, status)
    return Reply(send.reply(verdicts).answer, status)
