"""A POST on a protected route, and all that it is answered from."""

from collections.abc import Callable
from dataclasses import dataclass

from gateway.config.routes import Route
from gateway.message.answer import Answer
from gateway.message.request import Request
from gateway.outcome import Status
from gateway.proxy.routing import Destination
from gateway.proxy.teams import Credential
from gateway.telemetry.reporter import Trace


@dataclass(slots=True)
class Call:
    destination: Destination
    route: Route
    path: str  # Normalised.
    request: Request
    trace: Trace
    abandoned: Callable[[], bool] = lambda: False
    signed_by: Credential | None = None
    always_split: bool = False  # For the resend of one item, which may have had no key of its own.


@dataclass(slots=True)
class Reply:
    answer: Answer
    status: Status
