"""A live request on a protected route, from its body to its answer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from gateway import threads
from gateway.config.schema import Limits
from gateway.dispatch import problems
from gateway.dispatch.admission import Ticket
from gateway.dispatch.destinations import Router, Way
from gateway.dispatch.http.identity import identify
from gateway.dispatch.http.send import Heard, HttpSend
from gateway.dispatch.notes import Notes
from gateway.dispatch.outbox import Outbox
from gateway.dispatch.outgoing import Answered, Outgoing, overall
from gateway.dispatch.problems import RefusedError
from gateway.dispatch.teams import Credential, Teams
from gateway.ledger.ledger import Ledger
from gateway.ledger.send import Report
from gateway.message import lookalikes
from gateway.message.answer import Answer
from gateway.message.errors import BadMessageError
from gateway.message.request import Message, Request, parse
from gateway.outcome import Status
from gateway.store.interface import StoreError
from gateway.telemetry.key_warnings import KeyWarning
from gateway.telemetry.reporter import Reporter, Trace

S = TypeVar("S", bound=Outgoing[Any])


class Dispatcher:
    def __init__(self, router: Router, ledger: Ledger, outbox: Outbox, reporter: Reporter) -> None:
        self._router, self._ledger, self._outbox, self._reporter = router, ledger, outbox, reporter
        self._notes = Notes()

    async def dispatch(
        self,
        way: Way,
        request: Request,
        ticket: Ticket,
        trace: Trace,
        signed_by: Credential | None,
        hung_up: Callable[[], bool],
    ) -> Answered | None:
        """Identifies a request, puts it to the ledger and words the answer.

        None means that it is to be forwarded unprotected. BadMessageError, RefusedError and
        StoreError are raised only while nothing has been forwarded.
        """
        assert way.route is not None
        try:
            text: bytes | None = request.body
            if encoding := request.headers.get("Content-Encoding"):
                text = await ticket.inflate(request.body, encoding)
            read = partial(self._identify, way, request, text, ticket.limits, trace, signed_by)
            send = await threads.by_size(len(text or request.body), read)
        except Exception as error:
            if way.route.policy.mode == "enforce":
                raise
            if not isinstance(error, BadMessageError | RefusedError):
                self._reporter.fault(error)
            trace.would = Status.REFUSED
            return None
        if send is None:
            return None
        send.abandoned, policy = hung_up, send.policy
        observing = policy.mode == "observe"
        try:
            return await self.process(send, trace, _observed if observing else None)
        except StoreError:
            if policy.on_store_error == "refuse":
                if not observing:
                    raise
                trace.would = Status.REFUSED
            return None

    async def process(
        self,
        send: S,
        trace: Trace,
        word: Callable[[S, Report[Any], Trace], Answered | None] | None = None,
    ) -> Answered | None:
        """Puts a send to the ledger, and has `word`, or else the send itself, word the answer.

        Raises StoreError if nothing could be claimed.
        """
        trace.details["team"] = send.whose.team
        if not send.resend:
            trace.emails, trace.keyed = len(send.items), 0
            for item in send.items:
                trace.keyed += bool(item.key and not item.one_off)
        try:
            report = await self._ledger.process(send, send.destination.guard)
            self._outbox.note(send, report.verdicts)
            self._notes.take(send, report, trace)
            trace.verdicts = report.verdicts
            if report.fault:
                self._reporter.fault(report.fault)
                if (status := overall(send.statuses(report.verdicts))) is not Status.QUEUED:
                    return replace(problems.FAULT, status=status), status
            return word(send, report, trace) if word else send.answer(report)
        except StoreError as error:
            self._reporter.store_failed("claim a key", error)
            raise
        except Exception as error:  # Whatever its kind, the message may have gone out by now.
            self._reporter.fault(error)
            return problems.FAULT, problems.FAULT.status

    def _identify(
        self,
        way: Way,
        request: Request,
        text: bytes | None,
        limits: Limits,
        trace: Trace,
        signed_by: Credential | None,
    ) -> HttpSend | None:
        message = parse(request, way.normal_path, text, limits.depth, limits.values)
        teams, has_room, send = self._router.teams, partial(self._has_room, trace), None
        try:
            send = identify(way, request, message, teams, limits.items, signed_by, has_room)
        finally:
            if send is None:
                _note_keyless(way, message, teams, signed_by, trace)
        for item in send.items if send else ():
            if item.key and not (item.keyed_by_content or item.one_off):
                return send
        if lookalikes.mentions_a_key(request, message.text):
            trace.warnings.add(KeyWarning.UNREAD_KEY)
        return send

    def _has_room(self, trace: Trace, size: int) -> bool:
        trace.outbox_full = not self._outbox.has_room(size)
        return not trace.outbox_full


def observed_status(send: Outgoing[Any], report: Report[Any], trace: Trace) -> Status:
    """The status of a send in observe mode. What enforcing would have made it goes into `trace`."""
    verdicts = report.verdicts
    statuses = send.statuses([replace(v, status=v.would) if v.would else v for v in verdicts])
    if len(statuses) == len(verdicts) and all(v.forwarded and not v.would for v in verdicts):
        return overall(statuses)
    trace.would = overall(statuses)
    return Status.UNPROTECTED


def _note_keyless(
    way: Way, message: Message, teams: Teams, signed_by: Credential | None, trace: Trace
) -> None:
    """Has the report count a send that gives the ledger no key, under its team."""
    provider, shape = way.destination.provider, way.route and way.route.policy.batch
    if provider.preset.is_send and not provider.preset.is_send(message):
        return
    with suppress(BadMessageError, RefusedError):
        trace.emails = max(len(shape.items_of(message.body)), 1) if shape else 1
        trace.details["team"] = teams.caller(provider, message, signed_by).whose.team


def _observed(send: HttpSend, report: Report[Heard], trace: Trace) -> Answered | None:
    """In observe mode the whole request goes upstream, and its answer comes back as it is."""
    heard, status = report.heard, observed_status(send, report, trace)
    if heard is None:
        return None
    if isinstance(heard.answer, Answer) and heard.answer.readable:
        return heard.answer, status
    return send.answer(report)[0], status
