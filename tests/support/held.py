"""Records that wait for an operator, made the way that real ones come about."""

from tests.support.gateways import EMAIL
from tests.support.provider import Act

BATCH_ROUTE = {"path": "/batch", "batch": {"items": "emails", "results": "data", "failed": "error"}}


def hold(gateway, provider, key="invoice-7", body=EMAIL, act=None, **options):
    """The provider gets the message and, unless `act` says otherwise, hangs up."""
    provider.script(act or Act(drop=True))
    assert gateway.send(key, body, **options).headers["Idempotency-Status"] == "uncertain"
    return gateway.records(limit=1)[0]


def release(gateway, record):
    assert gateway.resolve(record, "released").status == 200
    return record


def batch_of(*names):
    return {"emails": [{"idempotency_key": name, "to": f"{name}@example.com"} for name in names]}
