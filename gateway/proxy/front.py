"""The handler of the proxy port. A request's way starts and ends here."""

import asyncio
import time
from dataclasses import replace

from aiohttp import web

from gateway.config.routes import Provider
from gateway.config.schema import Aws
from gateway.message import url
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
from gateway.proxy.routing import Destination, Router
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
        provider: Provider | None = None
        path: url.Segments = ()
        try:
            destination, path, request = self._route(incoming)
            provider = destination.provider
            response = await self._serve(incoming, destination, path, request, trace)
        except RefusedError as error:
            response = error.problem
        except BadMessageError as error:
            response = problems.bad_request(str(error))
        except Exception as error:
            self._reporter.log.error("fault", **logs.fault(error))
            response = problems.FAULT
        if isinstance(response, Problem):
            trace.details["code"] = response.code
            answer = problems.as_answer(response, provider, url.normal_path(path))
            response = _response(Reply(answer, response.status), trace)
            if not incoming.content.is_eof():  # The rest of the body is not worth waiting for.
                response.force_close()
        if self._intake.draining:
            response.force_close()
        self._reporter.answered(trace, response.status)
        return response

    def malformed(self) -> web.Response:
        """The answer to what is not HTTP at all, or has an oversized or illegal header."""
        trace, problem = Trace(), problems.MALFORMED
        self._reporter.answered(trace, problem.http_status)
        return _response(Reply(problems.as_answer(problem, None, ""), problem.status), trace)

    def _route(self, incoming: web.BaseRequest) -> tuple[Destination, url.Segments, Request]:
        raw_path, _, query = incoming.raw_path.partition("?")
        if not raw_path.startswith("/"):
            raise BadMessageError("Use the gateway as the base URL, not as an HTTP proxy")
        path = url.segments(raw_path)
        destination = self._router.choose(incoming.headers.get("Host", ""), path)
        if destination is None:
            raise RefusedError(problems.NO_PROVIDER)
        if prefix := len(destination.provider.settings.prefix):
            path, raw_path = path[prefix:], url.without_prefix(raw_path, prefix)
        return destination, path, Request(incoming.method, raw_path, query, incoming.headers)

    async def _serve(
        self,
        incoming: web.BaseRequest,
        destination: Destination,
        path: url.Segments,
        request: Request,
        trace: Trace,
    ) -> web.StreamResponse | Problem:
        provider, aws = destination.provider, destination.provider.settings.aws
        route = provider.route_for(path) if request.method == "POST" else None
        trace.provider, trace.route = provider.name, route.pattern if route else ""
        _check_text(request)
        with self._intake.admit() as ticket:
            if route or aws:
                request.body = await ticket.read(incoming)
            signed_by = await _verified(incoming, request, aws) if aws else None
            if route:
                normal = url.normal_path(path)
                call = Call(destination, route, normal, request, trace, signed_by=signed_by)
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


def _response(reply: Reply, trace: Trace) -> web.Response:
    trace.status, answer = reply.status, reply.answer
    headers = (*answer.headers, ("Idempotency-Status", reply.status.value))
    return web.Response(status=answer.status, headers=headers, body=answer.body)
