"""useSend. Its errors already have the gateway's own shape."""

from gateway.message.answer import Answer, json_answer
from gateway.policy import DAY, KEY_HEADER, Policy
from gateway.providers.preset import Preset, Receipt, elements


def _stand_in(receipt: Receipt) -> Answer:
    sent = {"emailId": receipt.id}
    if receipt.message.path.endswith("/batch"):
        return json_answer(200, {"data": [sent for _ in elements(receipt.message.body)]})
    return json_answer(200, sent)


PRESET = Preset(
    "usesend",
    upstream="https://app.usesend.com",
    routes={"/api/v1/emails": {}, "/api/v1/emails/batch": {}},
    policy=Policy(key=(KEY_HEADER,), provider_remembers=DAY),
    remembered_key=KEY_HEADER,
    stand_in=_stand_in,
    item_stand_in=lambda receipt: {"emailId": receipt.id},
)
