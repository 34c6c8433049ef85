import pytest

from tests.support.provider import Act

MESSAGE = {"to": [{"email": "ada@example.com"}], "metadata": {"idempotency_key": "invoice-7"}}


def send(gateway, api_key="md-secret-1", path="/api/1.0/messages/send.json"):
    body = {"key": api_key, "message": MESSAGE}
    return gateway.send(None, body, path, {"Content-Type": None}, api_key=None)


@pytest.mark.parametrize(
    ("error", "then"),
    [
        ({"status": "error", "name": "Invalid_Key"}, ["500 not-sent", "200 sent"]),
        ({"status": "error", "name": "GeneralError"}, ["500 uncertain", "503 uncertain"]),
        ({"status": "error"}, ["500 uncertain", "503 uncertain"]),
        ({"name": "ValidationError"}, ["500 uncertain", "503 uncertain"]),
        (b"<h1>Internal Server Error</h1>", ["500 uncertain", "503 uncertain"]),
    ],
)
def test_a_500_is_a_refusal_only_if_it_names_a_cause(gateway, provider, error, then):
    provider.script(Act(500, error))
    assert [send(gateway).said for _ in range(2)] == then


def test_the_key_in_the_body_tells_teams_apart(gateway):
    said = [send(gateway, api_key).said for api_key in ("md-1", "md-2", "md-1")]
    assert said == ["200 sent", "200 sent", "200 replayed"]


def test_the_key_in_the_body_is_not_kept_with_an_uncertain_send(gateway, provider):
    provider.script(Act(drop=True))
    send(gateway)
    (record,) = gateway.records()
    assert gateway.detail(record)["evidence"]["payload"]
    stored = b"".join(file.read_bytes() for file in gateway.folder.glob("idempost.db-wal"))
    assert b"invoice-7" in stored
    assert b"md-secret-1" not in stored


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("/api/1.3/messages/send", "200 sent"),
        ("/api/1.0/messages/send-template.json", "200 sent"),
        ("/api/1.3/messages/search.json", "200 unprotected"),
    ],
)
def test_sends_are_protected_and_the_posts_that_read_are_not(gateway, path, said):
    assert send(gateway, path=path).said == said


def test_a_raw_message_is_compared_without_its_message_id(gateway):
    def said(message_id, text):
        raw = f"To: ada@example.com\nSubject: Hello\nMessage-ID: <{message_id}@a>\n\n{text}"
        body = {"key": "md-1", "raw_message": raw}
        return gateway.send(body=body, path="/api/1.3/messages/send-raw").said

    assert [said(1, "Hi"), said(2, "Hi"), said(1, "Ho")] == [
        "200 sent",
        "200 replayed",
        "409 conflict",
    ]
    (record,) = gateway.records()
    assert (record["to"], record["subject"]) == (["ada@example.com"], "Hello")
