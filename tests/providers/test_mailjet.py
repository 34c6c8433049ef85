import json

import pytest

from tests.support.provider import Act

PAYLOAD = {"EventPayload": json.dumps({"idempotency_key": "invoice-7"})}
FAILED = {"Status": "error", "Errors": [{"ErrorCode": "mj-0013"}]}
HASH = "9f" * 32


def messages(*names, **fields):
    return {"Messages": [{"To": [{"Email": f"{name}@example.com"}], **fields} for name in names]}


def sent(number):
    return {"Status": "success", "To": [{"MessageID": 2**60 + number}]}


def send(gateway, body, key=None, headers=None):
    return gateway.send(key, body, "/v3.1/send", headers)


@pytest.mark.parametrize(
    ("key", "more"), [("invoice-7", {}), (None, {"Globals": PAYLOAD})], ids=["header", "Globals"]
)
def test_a_partial_success_under_a_request_key_is_replayed_whole(gateway, provider, key, more):
    provider.script(Act(400, {"Messages": [sent(1), FAILED]}))
    first, second = (send(gateway, messages("ada", "grace") | more, key) for _ in range(2))
    assert (first.said, second.said) == ("400 sent", "400 replayed")
    assert second.body == first.body
    assert len(provider.posts) == 1


def test_after_a_partial_success_with_item_keys_only_the_failure_goes_again(gateway, provider):
    provider.script(Act(400, {"Messages": [sent(1), FAILED]}), Act(200, {"Messages": [sent(2)]}))
    first, second = (send(gateway, messages("ada", "grace", **PAYLOAD)) for _ in range(2))
    assert (first.said, second.said) == ("400 mixed", "200 mixed")
    assert second.json == {"Messages": [sent(1), sent(2)]}
    assert provider.posts[1].json == messages("grace", **PAYLOAD)


def test_a_400_with_no_success_in_it_frees_the_key(gateway, provider):
    provider.script(Act(400, {"Messages": [FAILED]}))
    said = [send(gateway, messages("ada"), "invoice-7").said for _ in range(2)]
    assert said == ["400 not-sent", "200 sent"]


def test_a_400_that_cannot_be_read_may_hide_a_success(gateway, provider):
    provider.script(Act(400, {"Messages": [FAILED, sent(1)]}, cut=True))
    said = [send(gateway, messages("ada", "grace"), "invoice-7").said for _ in range(2)]
    assert said == ["502 uncertain", "503 uncertain"]


@pytest.mark.parametrize(
    ("key", "agent", "said"),
    [
        (HASH, "mailjet-apiv3-python/v1.9.1", "200 unprotected"),
        ("invoice-7", "mailjet-apiv3-python/v1.9.1", "200 replayed"),
        (HASH, "curl/8.5.0", "200 replayed"),
    ],
)
def test_only_the_key_that_the_python_sdk_invents_is_ignored(gateway, key, agent, said):
    send(gateway, messages("ada"), key, {"User-Agent": agent})
    assert send(gateway, messages("ada"), key, {"User-Agent": agent}).said == said


@pytest.mark.parametrize("payload", ["invoice-7", '{"order": 7}', "[1]", 7])
def test_an_event_payload_that_is_about_something_else_is_no_key(gateway, payload):
    assert send(gateway, messages("ada", EventPayload=payload)).said == "200 unprotected"
