import pytest

from tests.support.gateways import EMAIL
from tests.support.provider import Act

KEYED = EMAIL | {"idempotency_key": "invoice-7"}


def whatsapp(gateway, *phones):
    body = {"template_id": "t1", "to": phones, "idempotency_key": "invoice-7"}
    return gateway.send(None, body, "/v1/whatsapp/messages")


def test_the_first_answer_wins_for_ever_even_for_another_body(gateway, provider):
    provider.script(Act(201))
    bodies = KEYED, KEYED, KEYED | {"text": "Changed"}
    replies = [gateway.send(None, body, "/v1/emails") for body in bodies]
    assert [reply.said for reply in replies] == ["201 sent", "200 replayed", "200 replayed"]
    assert {reply.json["id"] for reply in replies} == {"em_1"}
    assert gateway.records()[0]["expires_at"] is None
    assert gateway.metric("idempost_key_warnings_total", kind="changed_payload") == 1


@pytest.mark.parametrize(
    ("key", "body", "said"),
    [(None, KEYED, "200 sent"), ("invoice-7", EMAIL, "503 uncertain")],
    ids=["in the body", "in the header"],
)
def test_a_send_in_doubt_goes_again_only_if_notideus_saw_its_key(
    gateway, provider, key, body, said
):
    provider.script(Act(drop=True))
    assert gateway.send(key, body, "/v1/emails").said == "502 uncertain"
    assert gateway.send(key, body, "/v1/emails").said == said


@pytest.mark.parametrize(
    ("path", "name"), [("/v1/emails/batch", "emails"), ("/v1/whatsapp/messages/batch", "messages")]
)
def test_a_batch_sends_again_only_its_failed_item(gateway, provider, path, name):
    failed = {"index": 1, "error": {"code": "rate_limited", "message": "Slow down"}}
    provider.script(
        Act(200, {"data": [failed, {"index": 0, "id": "a"}]}),
        Act(200, {"data": [{"index": 0, "id": "b"}]}),
    )
    items = [EMAIL | {"idempotency_key": key} for key in ("a", "b")]
    gateway.send(None, {name: items}, path)
    again = gateway.send(None, {name: items}, path)
    assert again.json == {"data": [{"index": 0, "id": "a"}, {"index": 1, "id": "b"}]}
    assert provider.posts[1].json == {name: items[1:]}


def test_a_batch_under_one_key_has_a_stand_in_for_each_item(gateway, provider):
    provider.script(Act(cut=True))
    reply = gateway.send(body={"emails": [EMAIL, EMAIL]}, path="/v1/emails/batch")
    assert reply.said == "200 sent"
    assert [result["index"] for result in reply.json["data"]] == [0, 1]


def test_a_whatsapp_message_reaches_each_phone_once(gateway, provider):
    provider.otherwise = lambda request: Act(
        201, {"data": [{"id": f"m{to}", "to": to, "status": "queued"} for to in request.json["to"]]}
    )
    replies = [whatsapp(gateway, *phones) for phones in (["+1"], ["+2", "+1"], ["+1", "+2"])]
    assert [reply.said for reply in replies] == ["201 sent", "201 mixed", "200 replayed"]
    assert [result["id"] for result in replies[1].json["data"]] == ["m+2", "m+1"]
    assert [request.json["to"] for request in provider.posts] == [["+1"], ["+2"]]


def test_a_phone_that_an_operator_marks_sent_is_answered_in_whatsapps_shape(gateway, provider):
    provider.script(Act(drop=True))
    whatsapp(gateway, "+1")
    gateway.resolve(gateway.records()[0], "sent", message_id="m1")
    assert whatsapp(gateway, "+1").json == {"data": [{"id": "m1", "to": "+1", "status": "queued"}]}
