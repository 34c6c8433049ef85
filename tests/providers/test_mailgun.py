from urllib.parse import urlencode

import pytest

from tests.support.provider import Act

FIELDS = {"to": "ada@example.com", "subject": "Your invoice", "v:idempotency_key": "invoice-7"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
TEXT = {"Content-Type": "text/plain"}


def send(gateway, fields=FIELDS, key=None):
    return gateway.send(key, urlencode(fields).encode(), "/v3/example.com/messages", FORM)


def send_mime(gateway, date, text):
    part = 'Content-Disposition: form-data; name="message"; filename="m.eml"'
    mime = f"Subject: Your invoice\r\nDate: {date}\r\n\r\n{text}"
    body = f"--b\r\n{part}\r\n\r\n{mime}\r\n--b--\r\n".encode()
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    return gateway.send(body=body, path="/v3/example.com/messages.mime", headers=headers).said


def test_a_200_in_plain_text_is_a_wrong_path_and_frees_the_key(gateway, provider):
    provider.script(Act(200, b"Mailgun Magnificent API", TEXT))
    first = send(gateway)
    assert (first.said, first.body) == ("200 not-sent", b"Mailgun Magnificent API")
    assert send(gateway).said == "200 sent"


@pytest.mark.parametrize(
    "act",
    [Act(200, b'{"id": "<2026'), Act(200, b""), Act(200, b"Mailgun Magnificent", TEXT, cut=True)],
    ids=["half of the JSON", "nothing", "text cut short"],
)
def test_a_200_that_might_have_been_a_success_holds_the_key(gateway, provider, act):
    provider.script(act)
    assert send(gateway).headers["Idempotency-Status"] == "uncertain"
    assert send(gateway).said == "503 uncertain"
    assert len(provider.posts) == 1


def test_a_mime_message_is_compared_without_its_date(gateway):
    assert send_mime(gateway, "1 Mar 2026 09:30 +0000", "Thanks") == "200 sent"
    assert send_mime(gateway, "1 Mar 2026 09:31 +0000", "Thanks") == "200 replayed"
    assert send_mime(gateway, "1 Mar 2026 09:30 +0000", "Cheers") == "409 conflict"
    assert gateway.records()[0]["subject"] == "Your invoice"


def test_the_header_outranks_the_variable(gateway):
    send(gateway, key="from-the-header")
    assert gateway.records()[0]["key"] == "from-the-header"


@pytest.mark.parametrize("variables", ["", "{", "[]", "{}", '{"ada@example.com": 1}'])
def test_a_placeholder_with_no_value_is_the_key_as_it_stands(gateway, variables):
    placeholder = "%recipient.v:idempotency_key%"
    fields = FIELDS | {"v:idempotency_key": placeholder, "recipient-variables": variables}
    assert send(gateway, fields).said == "200 sent"
    assert gateway.records()[0]["key"] == placeholder


def test_an_error_has_a_message_and_nothing_that_would_spoil_it_in_mailgun_js(gateway):
    send(gateway)
    assert list(send(gateway, FIELDS | {"subject": "Another"}).json) == ["message"]
