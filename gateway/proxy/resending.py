"""An operator's resend: a kept payload, sent under its own key like any caller's request."""

import time
from dataclasses import replace

from gateway.ledger.resolving import would_repeat_a_resend
from gateway.ledger.send import WHOLE_REQUEST
from gateway.message import url
from gateway.message.errors import BadMessageError
from gateway.proxy import payloads
from gateway.proxy.batch import BY_POSITION
from gateway.proxy.call import Call, Reply
from gateway.proxy.intake import Intake
from gateway.proxy.problems import RefusedError
from gateway.proxy.protecting import Protector
from gateway.proxy.routing import Router
from gateway.store.record import Payload, Record, State
from gateway.telemetry.reporter import Reporter, Trace


class CannotResendError(Exception):
    """The text tells the operator why not."""


class WrongTeamError(Exception):
    pass


class Resender:
    def __init__(
        self, router: Router, intake: Intake, protector: Protector, reporter: Reporter
    ) -> None:
        self._router, self._intake, self._protector = router, intake, protector
        self._reporter = reporter

    def why_not(self, record: Record, has_payload: bool) -> str | None:
        destination = self._router.destinations.get(record.provider)
        if record.state is not State.RELEASED:
            return "Only a released record can be resent"
        if would_repeat_a_resend(record, time.time()):
            return "It was resent before, and its key may have expired since, so it could go twice"
        if destination is None:
            return f"The provider {record.provider} is no longer configured"
        if destination.provider.preset.aws_signed:
            return "This provider needs the caller's signature, so the sender must send it again"
        if record.part.startswith(BY_POSITION):
            return "This item is keyed by its position, so the sender must send its batch again"
        if not has_payload:
            return "No payload was kept, so the sender must send it again"
        return None

    async def resend(self, record: Record, payload: Payload | None, secret: str) -> Reply:
        """Also raises RefusedError, where any caller would be refused."""
        if (objection := self.why_not(record, payload is not None)) or payload is None:
            raise CannotResendError(objection)
        call = self._call(record, payload, secret)
        with self._intake.admit() as ticket:
            try:
                send = await self._protector.read(call, ticket)
            except BadMessageError as error:
                raise CannotResendError(str(error)) from error
            except RefusedError as error:
                raise WrongTeamError if error.problem.http_status == 401 else error from None
            if send and record.team not in send.teams:
                raise WrongTeamError
            if not send or [(i.key, i.part) for i in send.items] != [(record.key, record.part)]:
                raise CannotResendError("The route's settings no longer give this payload its key")
            reply = await self._protector.answer(send)
        assert reply is not None  # `_call` leaves no policy that forwards unprotected.
        call.trace.status = reply.status
        self._reporter.answered(call.trace, reply.answer.status)
        return reply

    def _call(self, record: Record, payload: Payload, secret: str) -> Call:
        destination = self._router.destinations[record.provider]
        request = payloads.unpack(payload, secret)
        route = destination.provider.route_for(url.segments(request.path))
        if route is None:
            raise CannotResendError(f"The route {record.route} is no longer protected")
        policy = replace(route.policy, mode="enforce", on_store_error="refuse")
        trace = Trace(record.provider, route.pattern, details={"resend_of": record.id})
        call = Call(destination, replace(route, policy=policy), record.route, request, trace)
        call.always_split = record.part != WHOLE_REQUEST
        return call
