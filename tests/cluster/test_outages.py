"""The database freezes, goes away or restarts under a running gateway."""

import signal

from tests.support.background import eventually, in_thread
from tests.support.provider import gated


def is_ready(gateway):
    return gateway.admin("/readyz").status == 200


def test_a_frozen_database_means_refusals_and_not_silence(relay, serve, provider):
    gateway = serve({"store": relay.url})
    assert gateway.send("before").said == "200 sent"

    relay.frozen = True
    sends = [in_thread(gateway.send, key) for key in ("before", *"abcdefghijklmnopqrst")]
    probes = [in_thread(gateway.admin, path) for path in ("/readyz", "/healthz", "/metrics")]

    # One after another, at 4 s each, they would take over a minute.
    eventually(lambda: all(send.done() for send in sends))
    for answer in (send.result() for send in sends):
        assert (answer.said, answer.error["code"]) == ("503 refused", "STORE_UNAVAILABLE")
        assert int(answer.headers["Retry-After"]) > 0
    assert [probe.result().status for probe in probes] == [503, 200, 200]
    assert len(provider.posts) == 1

    relay.frozen = False
    eventually(lambda: is_ready(gateway))
    assert [gateway.send("before").said, gateway.send("a").said] == ["200 replayed", "200 sent"]
    assert len(provider.posts) == 2


def test_a_frozen_database_does_not_hold_up_a_shutdown(relay, spawn, provider, states):
    gateway = spawn({"store": relay.url})
    provider.script(gated())
    in_thread(gateway.send)
    provider.wait_for(1)
    relay.frozen = True

    stopping = in_thread(gateway.stop, signal.SIGTERM)

    eventually(stopping.done)
    assert stopping.result() == 0
    assert states() == ["in_flight"]  # Its lease will lapse, and the key be held.


def test_a_crash_of_the_database_loses_no_key_and_no_answer(
    serve, provider, postgres, database, states
):
    gateway = serve({"store": database})
    assert gateway.send("before").said == "200 sent"
    act = provider.script(gated())
    under_way = in_thread(gateway.send, "during")
    provider.wait_for(2)

    postgres.kill()
    try:
        act.gate.set()
        assert under_way.result().said == "200 sent"
        assert gateway.send("after").said == "503 refused"
        assert not is_ready(gateway)
        assert gateway.admin("/api/keys").error["code"] == "STORE_UNAVAILABLE"
    finally:
        postgres.start()

    eventually(lambda: states() == ["sent", "sent"] and is_ready(gateway))
    answers = [gateway.send(key).said for key in ("before", "during", "after")]
    assert answers == ["200 replayed", "200 replayed", "200 sent"]
    assert len(provider.posts) == 3


def test_a_database_that_takes_no_writes_is_not_ready(serve, provider, postgres, database):
    serve({"store": database}).stop()
    name = database.rpartition("/")[2]
    postgres.sql(database, f"ALTER DATABASE {name} SET default_transaction_read_only = on")

    gateway = serve({"store": database})

    assert not is_ready(gateway)
    assert (gateway.send().said, provider.posts) == ("503 refused", [])


def test_a_route_may_choose_to_send_unprotected_in_an_outage(relay, serve, provider):
    routes = ["/send", {"path": "/password-reset", "on_store_error": "forward"}]
    gateway = serve({"store": relay.url}, routes=routes)

    relay.go_down()

    assert gateway.send().said == "503 refused"
    assert gateway.send(path="/password-reset").said == "200 unprotected"
    assert [post.target for post in provider.posts] == ["/password-reset"]
    assert gateway.metric("idempost_store_errors_total") >= 2
    assert "claim a key" in [entry["task"] for entry in gateway.logged("store_failed")]


def test_a_send_without_a_key_needs_no_store(relay, serve, provider):
    gateway = serve({"store": relay.url})

    relay.go_down()

    assert gateway.send(key=None).said == "200 unprotected"
    assert len(provider.posts) == 1
