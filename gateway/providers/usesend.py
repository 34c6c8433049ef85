"""useSend. Its errors already have the gateway's own shape."""

from gateway.policy import DAY, KEY_HEADER, Policy
from gateway.providers import resend
from gateway.providers.preset import Preset

PRESET = Preset(
    "usesend",
    upstream="https://app.usesend.com",
    routes={"/api/v1/emails": {}, "/api/v1/emails/batch": {}},
    policy=Policy(key=(KEY_HEADER,), provider_remembers=DAY),
    remembered_key=KEY_HEADER,
    stand_in=lambda receipt: resend.stand_in(receipt, "emailId"),
    item_stand_in=lambda receipt: {"emailId": receipt.id},
)
