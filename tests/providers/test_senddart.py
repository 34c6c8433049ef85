import pytest

from tests.support.gateways import EMAIL
from tests.support.provider import Act

INTERRUPTED = {"sent": [{"id": "a"}], "reserved": [{"id": "a"}, {"id": "b"}], "unsent_count": 1}


def send_batch(gateway):
    return gateway.send(body=[EMAIL] * 3, path="/api/emails/batch")


@pytest.mark.parametrize("status", [422, 429, 503])
@pytest.mark.parametrize(
    "error",
    [
        {"id": "a"},
        {"sent": [{"id": "a"}]},
        {"reserved": [{"id": "a"}]},
        {"sent_count": 1},
        {"name": "batch_incomplete"},
    ],
    ids=lambda error: next(iter(error)),
)
def test_an_error_that_shows_progress_is_no_refusal(gateway, provider, status, error):
    provider.script(Act(status, error, {"Retry-After": "1"}))
    reply = send_batch(gateway)
    assert (reply.said, reply.json) == (f"{status} uncertain", error)
    assert gateway.records()[0]["state"] == "uncertain"


def test_an_error_that_shows_none_frees_the_key(gateway, provider):
    provider.script(Act(422, {"sent": [], "reserved": [], "sent_count": 0, "unsent_count": 3}))
    assert send_batch(gateway).said == "422 not-sent"
    assert gateway.records() == []


def test_an_error_that_cannot_be_read_may_have_shown_some(gateway, provider):
    provider.script(Act(422, INTERRUPTED, cut=True))
    assert send_batch(gateway).said == "502 uncertain"


def test_the_evidence_has_confirmed_attempted_and_untried_apart(gateway, provider):
    provider.script(Act(500, {"name": "application_error", **INTERRUPTED}))
    send_batch(gateway)
    evidence = gateway.detail(gateway.records()[0])["evidence"]
    assert (evidence["progress"], evidence["confirmed"]) == (INTERRUPTED, True)


@pytest.mark.parametrize(("error", "status"), [(INTERRUPTED, 409), ({"reserved": ["a"]}, 200)])
def test_a_batch_can_be_released_only_if_no_item_is_confirmed(gateway, provider, error, status):
    provider.script(Act(500, error))
    send_batch(gateway)
    assert gateway.resolve(gateway.records()[0], "released").status == status


@pytest.mark.parametrize("action", ["reply", "forward"])
def test_replies_and_forwards_are_sends_too(gateway, action):
    said = [gateway.send(path=f"/api/emails/receiving/in_1/{action}").said for _ in range(2)]
    assert said == ["200 sent", "200 replayed"]
