"""Notideus. The first answer wins for ever: 201 for a send, 200 for its replays."""

from typing import Any

from gateway.message.answer import Answer, json_answer
from gateway.message.batch import BatchShape
from gateway.message.paths import value_at
from gateway.message.summary import from_fields
from gateway.policy import HOUR, KEY_FIELD, KEY_HEADER, Policy
from gateway.providers.preset import Preset, Receipt, elements


def _item_stand_in(receipt: Receipt) -> Any:
    if isinstance(phone := receipt.message.body, str):
        return {"id": receipt.id, "to": phone, "status": "queued"}
    return {"id": receipt.id}


def _stand_in(receipt: Receipt) -> Answer:
    message = receipt.message
    if not message.path.endswith("/batch"):
        return json_answer(201, {"id": receipt.id, "status": "queued"})
    items = value_at(message.body, ("emails",)) or value_at(message.body, ("messages",))
    results = [{"index": index, "id": receipt.id} for index, _ in enumerate(elements(items))]
    return json_answer(200, {"data": results})


def _batch(items: str) -> BatchShape:
    return BatchShape((items,), ("data",), failed=("error",), index=("index",))


PRESET = Preset(
    "notideus",
    upstream="https://api.notideus.io",
    routes={
        "/v1/emails": {},
        "/v1/emails/batch": {"batch": _batch("emails")},
        "/v1/whatsapp/messages": {
            "batch": BatchShape(("to",), ("data",), failed=("error",), recipient=())
        },
        "/v1/whatsapp/messages/batch": {"batch": _batch("messages")},
    },
    policy=Policy(
        key=(KEY_FIELD, KEY_HEADER),
        wait=None,
        ttl=None,
        on_mismatch="replay",
        replay_status=200,
        provider_remembers=HOUR,
    ),
    remembered_key=KEY_FIELD,
    summary=from_fields(
        to=("to", "cc", "bcc", "emails.*.to", "messages.*.to"),
        subject=("subject", "emails.*.subject"),
    ),
    stand_in=_stand_in,
    item_stand_in=_item_stand_in,
)
