from tests.support.gateways import EMAIL
from tests.support.provider import Act

KEYED = EMAIL | {"idempotency_key": "invoice-7"}


def test_a_replay_is_called_a_duplicate_and_keeps_its_ids_for_ever(gateway, provider):
    provider.script(Act(202, {"status": "queued", "ids": ["m1", "m2"]}))
    first, second = (gateway.send(None, KEYED, "/any/route") for _ in range(2))
    assert (first.said, first.json["status"]) == ("202 sent", "queued")
    assert second.said == "202 replayed"
    assert second.json == {"status": "duplicate", "ids": ["m1", "m2"]}
    assert gateway.records()[0]["expires_at"] is None
    assert len(provider.posts) == 1


def test_suppressed_is_final_and_replayed_unchanged(gateway, provider):
    provider.script(Act(202, {"status": "suppressed"}))
    first, second = gateway.send(None, KEYED), gateway.send(None, KEYED)
    assert (second.said, second.body) == ("202 replayed", first.body)
    assert len(provider.posts) == 1


def test_an_acceptance_cut_short_is_queued_and_then_a_duplicate(gateway, provider):
    provider.script(Act(202, cut=True))
    first, second = gateway.send(None, KEYED), gateway.send(None, KEYED)
    assert (first.json["status"], second.json["status"]) == ("queued", "duplicate")
    assert first.json["ids"] == second.json["ids"] == [gateway.records()[0]["id"]]
