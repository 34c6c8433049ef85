"""SparkPost."""

from gateway.message.answer import Answer, json_answer
from gateway.message.fingerprint import Treat
from gateway.message.paths import value_at
from gateway.message.sources import field
from gateway.message.summary import from_fields
from gateway.outcome import Problem, Status
from gateway.policy import DAY, KEY_HEADER, Policy
from gateway.providers.preset import Preset, Receipt, elements

_OWN_CODES = {Status.CONFLICT: "1600", Status.IN_FLIGHT: "1601"}


def _error(problem: Problem, _path: str) -> Answer:
    code = _OWN_CODES.get(problem.status, problem.code)
    error = {"message": problem.message, "code": code, "description": problem.code}
    return json_answer(problem.http_status, {"errors": [error]})


def _stand_in(receipt: Receipt) -> Answer:
    count = len(elements(value_at(receipt.message.body, ("recipients",))))
    results = {"id": receipt.id, "total_accepted_recipients": count, "total_rejected_recipients": 0}
    return json_answer(200, {"results": results})


PRESET = Preset(
    "sparkpost",
    upstream="https://api.sparkpost.com",
    routes={"/api/v1/transmissions": {}},
    policy=Policy(
        key=(KEY_HEADER, field("metadata.idempotency_key")), wait=None, provider_remembers=DAY
    ),
    remembered_key=KEY_HEADER,
    mime=((("content", "email_rfc822"), Treat.MIME),),
    summary=from_fields(to=("recipients",), subject=("content.subject",)),
    error=_error,
    stand_in=_stand_in,
)
