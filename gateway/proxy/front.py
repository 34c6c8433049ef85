"""The handler of the proxy port. A request's way starts and ends here."""

import asyncio
import time
from dataclasses import replace

from aiohttp import web

from gateway.config.schema import Aws
from gateway.message.errors import BadMessageError
from gateway.message.request import Request
from gateway.outcome import Problem, Status
from gateway.policy import KEY_HEADER
from gateway.proxy import problems
from gateway.proxy.call import Call, Reply
from gateway.proxy.intake import Intake, Ticket
from gateway.proxy.problems import RefusedError
from gateway.proxy.protecting import Protector
from gateway.proxy.relay import relay
from gateway.proxy.routing import Destination, Router, Way
from gateway.proxy.teams import Credential
from gateway.telemetry import logs
from gateway.telemetry.key_warnings import KeyWarning
from gateway.telemetry.reporter import Reporter, Trace
from gateway.upstream.attempt import NoAnswer


class Front:
    def __init__(
        self, router: Router, intake: Intake, protector: Protector, reporter: Reporter
    ) -> None:
        self._router, self._intake, self._protector = router, intake, protector
        self._reporter = reporter

    async def handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        trace = Trace()
        way: Way | None = None
        try:
            path, _, query = incoming.raw_path.partition("?")
            way = self._router.way_for(incoming.headers.get("Host", ""), path)
            if way is None:
                raise RefusedError(problems.NO_PROVIDER)
            request = Request(incoming.method, way.raw_path, query, incoming.headers)
            response = await self._serve(incoming, way, request, trace)
        except RefusedError as error:
            response = error.problem
        except BadMessageError as error:
            response = problems.bad_request(str(error))
        except Exception as error:
            self._reporter.log.error("fault", **logs.fault(error))
            response = problems.FAULT
        if isinstance(response, Problem):
            response = _problem_response(response, way, trace)
            if not incoming.content.is_eof():  # The rest of the body is not worth waiting for.
                response.force_close()
        if self._intake.draining:
            response.force_close()
        self._reporter.answered(trace, response.status)
        return response

    def malformed(self) -> web.Response:
        """The answer to what is not HTTP at all, or has an oversized or illegal header."""
        trace = Trace()
        response = _problem_response(problems.MALFORMED, None, trace)
        self._reporter.answered(trace, response.status)
        return response

    async def _serve(
        self, incoming: web.BaseRequest, way: Way, request: Request, trace: Trace
    ) -> web.StreamResponse | Problem:
        destination, route = way.destination, way.route if request.method == "POST" else None
        provider, aws = destination.provider, destination.provider.settings.aws
        trace.provider, trace.route = provider.name, route.pattern if route else ""
        _check_text(request)
        with self._intake.admit() as ticket:
            if route or aws:
                request.body = await ticket.read(incoming)
            signed_by = await _verified(incoming, request, aws) if aws else None
            if route:
                call = Call(
                    destination, route, way.normal_path, request, trace, signed_by=signed_by
                )
                call.abandoned = lambda: not incoming.transport or incoming.transport.is_closing()
                send = await self._protector.read(call, ticket)
                if send and (reply := await self._protector.answer(send)):
                    return _response(reply, trace)
            elif request.method == "POST" and KEY_HEADER.name in request.headers:
                trace.warnings = [KeyWarning.UNPROTECTED_ROUTE]
            timeout = (route or provider).policy.timeout
            return await _unprotected(incoming, request, ticket, destination, timeout, trace)


async def _unprotected(
    incoming: web.BaseRequest,
    request: Request,
    ticket: Ticket,
    destination: Destination,
    timeout: float,
    trace: Trace,
) -> web.StreamResponse | Problem:
    ended = await relay(incoming, request, ticket, destination.upstream, timeout)
    trace.status = Status.UNPROTECTED
    if isinstance(ended, NoAnswer):
        trace.details["cause"] = ended.cause
        return replace(problems.no_answer(ended), status=Status.UNPROTECTED)
    return ended


def _check_text(request: Request) -> None:
    """The client would drop such bytes without a word, and so change the request."""
    if not request.target.isascii():
        raise BadMessageError("The URL has bytes outside ASCII; percent-encode them")
    if "".join(request.headers.values()).isascii():
        return
    for name, value in request.headers.items():
        try:
            value.encode()
        except UnicodeError:
            raise BadMessageError(f"The header {name} is not valid UTF-8") from None


async def _verified(incoming: web.BaseRequest, request: Request, aws: Aws) -> Credential:
    """In every mode and on every route: the caller is about to borrow the gateway's rights."""
    from gateway.upstream.sigv4 import SignatureError, verify  # botocore is an extra.

    signed = replace(request, path=incoming.raw_path.partition("?")[0])
    try:
        caller = await asyncio.to_thread(verify, signed, aws.region, aws.callers, time.time())
    except SignatureError as error:
        raise RefusedError(problems.unauthorized(str(error))) from None
    return Credential(caller)


def _problem_response(problem: Problem, way: Way | None, trace: Trace) -> web.Response:
    trace.details["code"] = problem.code
    provider, path = (way.destination.provider, way.normal_path) if way else (None, "")
    return _response(Reply(problems.as_answer(problem, provider, path), problem.status), trace)


def _response(reply: Reply, trace: Trace) -> web.Response:
    trace.status, answer = reply.status, reply.answer
    headers = (*answer.headers, ("Idempotency-Status", reply.status))
    return web.Response(status=answer.status, headers=headers, body=answer.body)
