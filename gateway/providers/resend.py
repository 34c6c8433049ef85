"""Resend."""

from gateway.message.answer import Answer, json_answer
from gateway.outcome import Problem, Status
from gateway.policy import DAY, KEY_HEADER, Policy
from gateway.providers.preset import Preset, Receipt, elements, json_text_at

_NAMES = {
    Status.CONFLICT: "invalid_idempotent_request",
    Status.IN_FLIGHT: "concurrent_idempotent_requests",
}


def _error(problem: Problem, _path: str) -> Answer:
    name = _NAMES.get(problem.status, problem.code.lower())
    error = {"statusCode": problem.http_status, "name": name, "message": problem.message}
    return json_answer(problem.http_status, error)


def stand_in(receipt: Receipt, id_field: str = "id") -> Answer:
    sent = {id_field: receipt.id}
    if receipt.message.path.endswith("/batch"):
        return json_answer(200, {"data": [sent for _ in elements(receipt.message.body)]})
    return json_answer(200, sent)


PRESET = Preset(
    "resend",
    upstream="https://api.resend.com",
    routes={"/emails": {}, "/emails/batch": {}},
    policy=Policy(
        key=(
            KEY_HEADER,
            json_text_at("headers.X-Metadata"),
            json_text_at("0.headers.X-Metadata"),  # A merge goes to the batch route, as a list.
        ),
        provider_remembers=DAY,
    ),
    remembered_key=KEY_HEADER,
    error=_error,
    stand_in=stand_in,
)
