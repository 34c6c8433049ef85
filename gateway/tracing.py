"""OpenTelemetry traces, made by subclasses that server.py wires in only when they are asked for.

A send's root span is begun by the first part that needs it, and ended by the reporter. It passes
between them in the context, so a protocol that uses the ledger and the reporter is traced as it is.

Spans hold only record ids and what the configuration or this code names. A key, a team's name, a
path and an exception's text can each hold an address, so none of them is there.
"""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import Any, cast

from aiohttp import web
from opentelemetry import context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import (
    Link,
    Span,
    SpanKind,
    StatusCode,
    get_current_span,
    get_tracer,
    set_span_in_context,
    set_tracer_provider,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway import __version__, threads
from gateway.ledger import delivery
from gateway.ledger.claims import Claim, Errand
from gateway.ledger.delivery import Records, Settlement
from gateway.ledger.ledger import Ledger
from gateway.ledger.send import H, Parcel, Send, Try, Verdict
from gateway.outcome import Status
from gateway.proxy.handler import Proxy
from gateway.telemetry.logs import Entry, Logger
from gateway.telemetry.reporter import Reporter, Trace

_FLUSH_SECONDS = 1
_FAILURES = (Status.NOT_SENT, Status.UNCERTAIN, Status.CONFLICT, Status.REFUSED)
_SAFE_DETAILS = ("record", "reason", "code", "would", "resend_of")
_ARRIVED = context.create_key("arrived")  # When the request did, in Unix nanoseconds.
_W3C = TraceContextTextMapPropagator()
_tracer = get_tracer("idempost", __version__)


def export_spans(stack: AsyncExitStack) -> None:
    """Has a thread send spans to the collector until `stack` closes. Raises ValueError."""
    ours = Resource({"service.name": "idempost", "service.version": __version__})
    resource = Resource.create(ours.merge(OTELResourceDetector().detect()).attributes)
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    set_tracer_provider(provider)
    stack.push_async_callback(_flush, provider)


async def _flush(provider: TracerProvider) -> None:
    with suppress(TimeoutError):  # By itself, the SDK waits half a minute for a dead collector.
        await asyncio.wait_for(threads.detached(provider.shutdown), _FLUSH_SECONDS)


class TracedLogger(Logger):
    """Adds the current trace's id to the lines of another logger."""

    def __init__(self, log: Logger) -> None:
        self._log = log

    def write(self, level: str, event: str, fields: Entry) -> None:
        if (span := get_current_span().get_span_context()).is_valid:
            fields = fields | {
                "trace_id": f"{span.trace_id:032x}",
                "span_id": f"{span.span_id:016x}",
            }
        self._log.write(level, event, fields)


class TracedProxy(Proxy):
    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        callers = _W3C.extract(incoming.headers)
        token = context.attach(context.set_value(_ARRIVED, time.time_ns(), callers))
        try:
            return await super()._handle(incoming)
        finally:
            context.detach(token)


class TracedReporter(Reporter):
    def answered(self, trace: Trace, code: int) -> None:
        if not (trace.route or _root()):  # What is only relayed is no send.
            return super().answered(trace, code)
        began = time.time_ns() - int((time.perf_counter() - trace.began) * 1e9)
        root = _root() or _begin("send", SpanKind.SERVER, began)
        super().answered(trace, code)
        details = {name: trace.details.get(name) for name in _SAFE_DETAILS}
        _describe(root, provider=trace.provider, route=trace.route, answer=code, **details)
        _judge(root, [trace.status])
        return _end(root)

    def tried(self, provider: str, verdicts: Sequence[Verdict]) -> None:
        super().tried(provider, verdicts)
        if root := _root():
            _judge(root, [(verdict.outcome or verdict).status for verdict in verdicts])
            _end(root)


class TracedLedger(Ledger):
    async def claim(self, send: Send[Any], blobs: Mapping[str, bytes], **options: bool) -> Claim:
        if send.items and send.items[0].record:
            return await self._claim_for_outbox(send, blobs, **options)
        if not _root():
            _begin("send", SpanKind.SERVER, cast("int | None", context.get_value(_ARRIVED)))
        if send.policy.outbox:
            headers: dict[str, str] = {}
            _W3C.inject(headers)
            for item in send.items:
                item.traceparent = headers.get("traceparent")
        return await self._claim(send, blobs, **options)

    async def _claim_for_outbox(
        self, send: Send[Any], blobs: Mapping[str, bytes], **options: bool
    ) -> Claim:
        """A try can come days after its send, so it is a trace of its own, with a link."""
        records = [item.record for item in send.items if item.record]
        origins = {record.schedule.traceparent for record in records if record.schedule}
        spans = [get_current_span(_W3C.extract({"traceparent": o})) for o in origins if o]
        context.attach(context.Context())
        root = _begin(
            "outbox", SpanKind.CONSUMER, links=[Link(s.get_span_context()) for s in spans]
        )
        _describe(root, provider=send.provider, record=records[0].id if len(records) == 1 else None)
        claim = Claim()
        try:
            claim = await self._claim(send, blobs, **options)
        finally:
            if not claim.errands:  # Nothing is tried, so the reporter will not hear of it.
                _end(root)
        return claim

    async def _claim(self, send: Send[Any], blobs: Mapping[str, bytes], **options: bool) -> Claim:
        with _step("claim") as span:
            _describe(span, items=len(send.items))
            return await super().claim(send, blobs, **options)

    @staticmethod
    async def _forward(
        send: Send[H], errands: Sequence[Errand], deadline: float, stop: asyncio.Event
    ) -> Try[H]:
        return await delivery.forward(cast("Send[H]", _TracedSend(send)), errands, deadline, stop)

    async def _settle(self, settlement: Settlement) -> Records:
        with _step("settle"):
            return await super()._settle(settlement)


class _TracedSend:
    """A send each of whose tries is a span."""

    def __init__(self, send: Send[Any]) -> None:
        self._send = send

    def __getattr__(self, name: str) -> Any:
        return getattr(self._send, name)

    async def forward(self, parcels: Sequence[Parcel], deadline: float) -> Try[Any]:
        with _step("provider", SpanKind.CLIENT) as span:
            _describe(span, provider=self._send.provider, items=len(parcels))
            tried = await self._send.forward(parcels, deadline)
            _judge(span, [outcome.status for outcome in tried.outcomes])
            _describe(span, reason=next((o.reason.value for o in tried.outcomes if o.reason), None))
            return tried


def _root() -> Span | None:
    """The root span of the work under way, if that has been begun."""
    span = get_current_span()
    ids = span.get_span_context()
    return span if ids.is_valid and not ids.is_remote else None


def _begin(name: str, kind: SpanKind, at: int | None = None, links: Sequence[Link] = ()) -> Span:
    root = _tracer.start_span(name, kind=kind, links=links, start_time=at)
    context.attach(set_span_in_context(root))
    return root


def _end(root: Span) -> None:
    root.end()
    context.attach(context.Context())  # The same task may go on to another send.


@contextmanager
def _step(name: str, kind: SpanKind = SpanKind.INTERNAL) -> Iterator[Span]:
    # It is not made current, so that a task which it starts is left under the root.
    span = _tracer.start_span(name, kind=kind)
    try:
        yield span
    except Exception as error:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(StatusCode.ERROR)
        raise
    finally:
        span.end()


def _describe(span: Span, **facts: str | int | None) -> None:
    span.set_attributes({f"idempost.{name}": fact for name, fact in facts.items() if fact})


def _judge(span: Span, statuses: Sequence[Status]) -> None:
    _describe(span, status=(statuses[0] if len({*statuses}) == 1 else Status.MIXED).value)
    if any(status in _FAILURES for status in statuses):
        span.set_status(StatusCode.ERROR)
