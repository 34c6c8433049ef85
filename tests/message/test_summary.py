"""Recipients and subjects are read as a mail client would show them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from gateway.message.forms import NO_FIELDS
from gateway.message.request import Message
from gateway.message.summary import addresses, from_fields, from_mime, summary_of

ADA, BOB = "ada@example.com", "bob@example.com"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (ADA, [ADA]),
        (f"Ada Lovelace <{ADA}>", [ADA]),
        (f"Team:{ADA};", [ADA]),
        (f"Team: {ADA}, Bob <{BOB}>;, Nobody:;", [ADA, BOB]),
        (f"{ADA}(Ada)", [ADA]),
        (f"{ADA} (was {BOB})", [ADA]),
        (f'"Ada @ Work" <{ADA}>', [ADA]),
        (f'"{BOB}, \\"B\\"" <{ADA}>, {BOB}', [ADA, BOB]),
        (f"Lovelace, Ada <{ADA}>", [ADA]),
        (f"Ada @ Work <{ADA}>", [ADA]),
        (f"Ada [Work] <{ADA}>", [ADA]),
        (f'"Ada <{ADA}>', [ADA]),
        (f"Ada <{ADA}>; Bob <{BOB}>", [ADA, BOB]),
        (f"{ADA}; {BOB}", [ADA, BOB]),
        (f"{ADA} {BOB}", [ADA, BOB]),
        ('"ada l"@example.com', ['"ada l"@example.com']),
        ("Zoë (home) <zoë@exämple.com>", ["zoë@exämple.com"]),
        ("undisclosed-recipients:;", []),
        (" +1 (555) 010-0000 ", ["+1 (555) 010-0000"]),
    ],
)
def test_an_address_list_is_read_alike_in_a_field_and_a_raw_message(text, found):
    assert addresses([text]) == found
    assert from_mime(f"To: {text}\r\n\r\n".encode()).to == tuple(found)


def test_every_line_of_recipients_is_read_and_no_name_is_taken_for_one():
    raw = f"To: =?utf-8?q?eve=40example.com=2C?=\r\n <{ADA}>\r\nSubject: Your\r\n\tinvoice\r\n"
    assert from_mime(f"{raw}To: {BOB}\r\nCc: {ADA}\r\n\r\n".encode())[:2] == (
        (ADA, BOB),
        "Your invoice",
    )


@pytest.mark.parametrize(
    "body",
    [
        {"to": [{"email": ADA}, {"address": {"email": BOB}}], "content": {"subject": "Hi"}},
        {"to": ADA, "emails": [7, {"cc": [BOB]}], "content": {"subject": "Hi"}},
        [{"to": ADA, "subject": None}, [], {"to": BOB, "subject": "Hi"}],
    ],
)
def test_fields_are_found_in_each_shape_of_body(body):
    summarise = from_fields(("to", "*.to", "emails.*.cc"), ("content.subject", "*.subject"))
    assert summarise(Message("/", body, CIMultiDict(), NO_FIELDS))[:2] == ((ADA, BOB), "Hi")


def test_a_list_too_long_for_the_parser_keeps_its_first_recipients():
    everyone = [f"user{n}@example.com" for n in range(5000)]
    text = ", ".join(f'"User, A" <{address}>' for address in everyone)
    assert summary_of([text], []).to == tuple(everyone[:2000])


@pytest.mark.parametrize("flood", ["(", "a:", '"', "<", "@", "\\", ","])
@pytest.mark.parametrize("times", [5000, 5_000_000])
def test_a_flood_does_not_hide_the_recipient_before_it(flood, times):
    assert summary_of([ADA, f"{BOB} {flood * times}"], []).to[0] == ADA


@given(st.text('a@<>()[]:;,."\\ \t\n\0'))
def test_any_text_gives_a_printable_summary(text):
    to, subject, names, _ = summary_of([text], [text])
    assert "".join([*to, subject, *(name for _, name in names)]).isprintable()


def test_fields_are_read_in_the_order_of_their_paths():
    body = {"a": {"to": "1@x.co", "bcc": "3@x.co"}, "cc": "2@x.co"}
    summarise = from_fields(["a.to", "cc", "a.bcc"], [])

    summary = summarise(Message("/", body, CIMultiDict(), NO_FIELDS))

    assert summary.to == ("1@x.co", "2@x.co", "3@x.co")
