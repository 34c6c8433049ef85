"""Several gateways on one database."""

import signal
from collections import Counter

from tests.support.background import eventually, in_thread
from tests.support.gateways import EMAIL
from tests.support.provider import Act, gated


def test_gateways_that_race_for_keys_send_each_once(spawn, provider, database):
    gateways = [spawn({"store": database}) for _ in range(2)]
    keys = [f"invoice-{n}" for n in range(60)]

    racing = [
        (key, in_thread(gateway.send, key, {**EMAIL, "subject": key}))
        for key in keys
        for gateway in gateways * 2
    ]
    answers = [(key, answer.result().said) for key, answer in racing]

    assert Counter(post.json["subject"] for post in provider.posts) == Counter(keys)
    assert [key for key, said in answers if said == "200 sent"] == keys
    assert {said for _, said in answers} <= {"200 sent", "200 replayed", "409 in-flight"}


def test_a_key_taken_on_one_gateway_holds_on_the_other(serve, provider, database):
    one, other = serve({"store": database}), serve({"store": database})
    act = provider.script(gated(202, headers={"X-Message-Id": "m-1"}))
    first = in_thread(one.send)
    provider.wait_for(1)

    assert other.send().said == "409 in-flight"
    act.gate.set()
    original, replay = first.result(), other.send()

    assert (replay.said, replay.body) == ("202 replayed", original.body)
    assert replay.headers["X-Message-Id"] == "m-1"
    assert other.send(body={**EMAIL, "subject": "Another"}).said == "409 conflict"
    assert len(provider.posts) == 1


def duplicate_that_waits(serve, provider, database, act):
    one, other = (serve({"store": database}, wait="50s") for _ in range(2))
    provider.script(act)
    in_thread(one.send)
    provider.wait_for(1)
    duplicate = in_thread(other.send)
    eventually(lambda: other.metric("idempost_store_seconds_count") >= 2)  # It has looked again.
    assert not duplicate.done()
    act.gate.set()
    return duplicate.result()


def test_a_duplicate_waits_for_another_gateways_answer(serve, provider, database):
    answer = duplicate_that_waits(serve, provider, database, gated())

    assert (answer.said, answer.json) == ("200 replayed", {"id": "em_1"})
    assert len(provider.posts) == 1


def test_a_waiting_duplicate_sends_once_the_first_is_refused(serve, provider, database):
    answer = duplicate_that_waits(serve, provider, database, gated(429))

    assert (answer.said, answer.json) == ("200 sent", {"id": "em_2"})
    assert len(provider.posts) == 2


def test_a_release_on_one_gateway_frees_the_key_on_the_other(serve, provider, database):
    one, other = serve({"store": database}), serve({"store": database})
    provider.script(Act(drop=True))
    assert one.send().said == "502 uncertain"
    assert other.send().said == "503 uncertain"

    assert other.resolve(other.records()[0], "released").status == 200

    assert one.send().said == "200 sent"
    assert len(provider.posts) == 2


def test_a_gateway_that_starts_leaves_the_others_sends_alone(serve, provider, database, states):
    act = provider.script(gated())
    first = in_thread(serve({"store": database}).send)
    provider.wait_for(1)

    newcomer = serve({"store": database})

    assert states() == ["in_flight"]
    assert newcomer.send().said == "409 in-flight"
    act.gate.set()
    assert first.result().said == "200 sent"


def test_a_killed_gateways_send_is_held_once_its_lease_lapses(spawn, serve, provider, database):
    doomed, survivor = spawn({"store": database}, timeout="2s"), serve({"store": database})
    provider.script(gated())
    in_thread(doomed.send)
    provider.wait_for(1)

    doomed.stop(signal.SIGKILL)

    assert survivor.send().said == "409 in-flight"
    (record,) = eventually(lambda: survivor.records(state="uncertain"))
    assert record["reason"] == "interrupted"
    assert survivor.send().said == "503 uncertain"
    assert len(provider.posts) == 1


def test_a_drain_records_its_sends_for_the_others(spawn, serve, provider, database):
    leaving, staying = spawn({"store": database, "drain": "50s"}), serve({"store": database})
    act = provider.script(gated())
    first = in_thread(leaving.send)
    provider.wait_for(1)

    stopping = in_thread(leaving.stop, signal.SIGTERM)
    eventually(lambda: leaving.logged("draining"))
    act.gate.set()

    assert (first.result().said, stopping.result()) == ("200 sent", 0)
    assert staying.send().said == "200 replayed"
    assert len(provider.posts) == 1
