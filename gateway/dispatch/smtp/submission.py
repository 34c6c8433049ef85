"""A live SMTP caller's commands, from its login to the reply to its message.

AUTH, MAIL and RCPT are put to the relay as they come, so that the caller hears its real refusals.
The ledger is not asked until the whole message is here.
"""

import asyncio
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gateway import threads
from gateway.config.conditions import TEAM
from gateway.dispatch.admission import Admission, Ticket
from gateway.dispatch.destinations import Destination, Router
from gateway.dispatch.dispatcher import Dispatcher, observed_status
from gateway.dispatch.outbox import Outbox
from gateway.dispatch.outgoing import Answered
from gateway.dispatch.problems import RefusedError
from gateway.dispatch.smtp import replies
from gateway.dispatch.smtp.identity import items_of, readable
from gateway.dispatch.smtp.send import Heard, Mail, SmtpSend
from gateway.ledger.ledger import Ledger
from gateway.ledger.send import Report, Verdict, Whose
from gateway.message.answer import Answer
from gateway.message.errors import BadMessageError
from gateway.message.mail import Login, Sender, off_the_wire
from gateway.outcome import Problem, Status
from gateway.policy import SMTP
from gateway.store.interface import StoreError
from gateway.telemetry.reporter import Reporter, Trace
from gateway.upstream.exchange import NoAnswer

if TYPE_CHECKING:
    from gateway.upstream.smtp import Transaction

MOST_RECIPIENTS = 1000


@dataclass(frozen=True, slots=True)
class Services:
    """The parts of the gateway that every submission uses."""

    router: Router
    admission: Admission
    dispatcher: Dispatcher
    ledger: Ledger
    outbox: Outbox
    reporter: Reporter


class Submission:
    """One login, or one message. After `mail`, always `end` it."""

    ticket: Ticket  # From a MAIL that was accepted.

    def __init__(self, services: Services, to: Destination, login: Login | None) -> None:
        assert to.smtp is not None
        assert to.relay is not None
        self._services, self._to, self._login, self._route = services, to, login, to.smtp.route
        self._relay: Transaction = to.relay.begin(login, to.smtp.login)
        self._unreachable: NoAnswer | None = None
        self._whose = Whose("", "")  # Until its login is known.
        self._stranger: Problem | None = None  # Why its login would be refused, in observe mode.
        self._sender = Sender("")
        self._recipients: dict[str, str] = {}  # By their addresses in lower case.
        self._held: Ticket | None = None

    async def log_in(self) -> Answer:
        if refusal := self._find_team("AUTH"):
            return refusal
        answer = self._passed_on("AUTH", await self._relay.log_in(self._deadline()))
        if answer.status == 451:
            return replace(answer, status=454)  # AUTH has a code of its own for "try later".
        return replies.LOGGED_IN if answer.status < 400 else answer

    async def mail(self, sender: Sender) -> Answer:
        if not sender.address.isprintable():
            return replies.BAD_ADDRESS
        if refusal := self._find_team("MAIL"):
            return replies.reply(530, refusal.body.decode())
        try:
            self.ticket = self._held = self._services.admission.admit()
        except RefusedError as error:
            return self._declined("MAIL", replies.for_problem(error.problem))
        self._sender = sender
        return self._passed_on("MAIL", await self._relay.mail(sender, self._deadline()))

    async def rcpt(self, to: str) -> Answer:
        if not to.isprintable():
            return replies.BAD_ADDRESS
        if to.lower() in self._recipients:
            return replies.OK
        if len(self._recipients) >= min(MOST_RECIPIENTS, self.ticket.limits.items):
            return replies.TOO_MANY_RECIPIENTS
        heard = self._unreachable or await self._relay.rcpt(self._sender, to, self._deadline())
        if (answer := self._passed_on("RCPT", heard)).status < 400:
            self._recipients[to.lower()] = to
        return answer

    async def data(self, arrived: bytearray) -> Answer:
        """Sends a message that has arrived whole, and empties `arrived`. It never raises."""
        trace = Trace(self._to.provider.name, SMTP)
        try:
            answer, trace.status = await self._dispatch(arrived, trace)
        except BadMessageError as error:
            answer = replies.reply(554, f"5.6.0 {error}")
        except StoreError:
            answer = replies.STORE_UNAVAILABLE
        except Exception as error:
            self._services.reporter.fault(error)
            answer = replies.FAULT
        self._services.reporter.answered(trace, answer.status)
        return answer

    def decline(self, problem: Problem) -> Answer:
        """The reply to a message that could not be read within `limits`."""
        return self._declined("DATA", replies.for_problem(problem))

    def end(self) -> None:
        self._relay.end()
        if self._held:
            self._held.release()
            self._held = None

    async def _dispatch(self, arrived: bytearray, trace: Trace) -> tuple[Answer, Status]:
        send = await threads.by_size(len(arrived), lambda: self._identify(arrived, trace))
        policy, verdicts = send.policy, list[Verdict]()
        send.begun = self._unreachable or self._relay
        trace.details["team"], trace.emails = self._whose.team, len(self._recipients)

        def word(send: SmtpSend, report: Report[Heard], trace: Trace) -> Answered | None:
            verdicts.extend(report.verdicts)
            if policy.mode == "enforce":
                return send.answer(report)
            status = observed_status(send, report, trace)
            return None if report.heard is None else (send.reply_to(report.heard), status)

        try:
            answered = (
                await self._services.dispatcher.process(send, trace, word) if send.items else None
            )
        except StoreError:
            if policy.on_store_error == "refuse":
                if policy.mode == "enforce":
                    raise
                trace.would = Status.REFUSED
            answered = None
        if answered is None:
            return await send.forward_unprotected(), Status.UNPROTECTED
        answer, status = answered
        answer = replies.FAULT if isinstance(answer, Problem) else answer
        if answer.status // 100 == 4:  # A mail server may go on retrying for days.
            await self._services.ledger.prolong([v.record for v in verdicts if v.record])
        return answer, status

    def _identify(self, arrived: bytearray, trace: Trace) -> SmtpSend:
        raw = bytes(arrived)
        arrived.clear()
        raw = off_the_wire(raw)
        mail = Mail(self._login, self._sender, [*self._recipients.values()], raw)
        team, message = self._whose.team, readable(raw, self._route)
        policy = self._route.chosen(team, message).policy
        if policy.outbox and not self._services.outbox.has_room(len(raw)):
            policy, trace.outbox_full = replace(policy, outbox=False), True
        try:
            if self._stranger:
                raise BadMessageError(self._stranger.text)
            items = items_of(self._to.provider.name, team, policy, mail, message)
        except Exception as error:
            if policy.mode == "enforce":
                raise
            if not isinstance(error, BadMessageError):
                self._services.reporter.fault(error)
            items, trace.would = [], Status.REFUSED
        return SmtpSend(self._to, policy, self._whose, mail, items)

    def _find_team(self, command: str) -> Answer | None:
        """Gives a refusal if the login is of no team that may send."""
        try:
            self._whose = self._services.router.teams.logged_in(self._to.provider, self._login)
        except RefusedError as error:
            if self._route.policy.mode == "enforce":
                return self._declined(command, replies.for_problem(error.problem))
            self._stranger = error.problem
        return None

    def _passed_on(self, command: str, heard: Answer | NoAnswer) -> Answer:
        """The reply to a command that was put to the relay."""
        if isinstance(heard, Answer) and heard.status < 400:
            return heard
        answer = heard if isinstance(heard, Answer) else replies.unreachable(heard)
        if answer.status >= 500 or not self._may_queue():
            cause = heard.cause if isinstance(heard, NoAnswer) else None
            return self._declined(command, answer, Status.NOT_SENT, cause)
        if isinstance(heard, NoAnswer):
            self._unreachable = heard
        elif command != "RCPT":
            self._unreachable = NoAnswer(False, False, f"it answered {heard.status} to {command}")
        return replies.OK

    def _may_queue(self) -> bool:
        """Whether the outbox could take this caller's message, whose headers are yet to come."""
        team, nothing = self._whose.team, readable(b"", self._route)
        policies = []
        for variant in self._route.variants:
            if all(c.is_met(team, nothing) for c in variant.when if c.name == TEAM):
                policies.append(variant.route.policy)
                if all(c.name == TEAM for c in variant.when):
                    break
        else:
            policies.append(self._route.policy)
        return any(policy.outbox for policy in policies) and self._services.outbox.has_room(1)

    def _declined(
        self,
        command: str,
        answer: Answer,
        status: Status = Status.REFUSED,
        cause: str | None = None,
    ) -> Answer:
        """Logs a refusal that leaves no record. The relay's words stay out: they hold addresses."""
        details = {"command": command, "team": self._whose.team, "cause": cause}
        trace = Trace(self._to.provider.name, SMTP, status)
        trace.details = {name: value for name, value in details.items() if value}
        self._services.reporter.answered(trace, answer.status)
        return answer

    def _deadline(self) -> float:
        return asyncio.get_running_loop().time() + self._route.policy.timeout
