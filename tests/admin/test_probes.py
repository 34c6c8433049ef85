"""Health, readiness and metrics."""

import signal
import sqlite3
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from tests.support.background import eventually, in_thread
from tests.support.gateways import EMAIL
from tests.support.held import hold, release
from tests.support.provider import gated


def test_a_store_that_takes_no_writes_is_unready_but_alive(serve, provider):
    gateway = serve()
    record = hold(gateway, provider)

    with closing(sqlite3.connect(gateway.store_file, isolation_level=None)) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        assert gateway.admin("/readyz").status == 503
        assert gateway.admin("/healthz").status == 200
        assert gateway.resolve(record, "released").error["code"] == "STORE_UNAVAILABLE"
        assert gateway.metric("idempost_store_errors_total") > 0

    eventually(lambda: gateway.admin("/readyz").status == 200)
    assert gateway.detail(record)["state"] == "uncertain"


def test_a_draining_gateway_is_unready_but_alive(spawn, provider):
    gateway, slow = spawn({"drain": "60s"}), provider.script(gated())
    send = in_thread(gateway.send)
    provider.wait_for(1)

    gateway.process.send_signal(signal.SIGTERM)

    eventually(lambda: gateway.admin("/readyz").status == 503)
    assert gateway.admin("/healthz").status == 200
    slow.gate.set()
    assert send.result().said == "200 sent"


def test_the_gauges_follow_what_is_held(serve, provider):
    gateway = serve()
    first, second = (hold(gateway, provider, key) for key in ("one", "two"))
    assert gateway.metric("idempost_uncertain_keys") == 2
    assert gateway.metric("idempost_oldest_uncertain_seconds") > 0

    gateway.resolve(first, "sent")
    release(gateway, second)

    assert gateway.metric("idempost_uncertain_keys") == 0
    assert gateway.metric("idempost_oldest_uncertain_seconds") == 0


def test_labels_hold_nothing_that_a_caller_chose(serve):
    gateway = serve(routes=["/users/*/send"])
    for user in ("ada@example.com", "bob@example.com"):
        for body in (EMAIL, EMAIL, EMAIL | {"text": "Changed."}):
            gateway.send(user, body, f"/users/{user}/send", api_key=f"key-of-{user}")
        gateway.send(user, path=f"/unlisted/{user}")

    text = gateway.admin("/metrics").body.decode()

    counted = {
        (sample.labels["provider"], sample.labels["route"], sample.labels["status"]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == "idempost_requests_total" and sample.value
    }
    assert counted == {
        ("mail", "/users/*/send", "sent"): 2,
        ("mail", "/users/*/send", "replayed"): 2,
        ("mail", "/users/*/send", "conflict"): 2,
        ("mail", "", "unprotected"): 2,
    }
    assert "example.com" not in text
