import pytest

from gateway.message.errors import BadMessageError
from gateway.message.keys import find_key
from gateway.message.sources import parse_source
from tests.support.messages import FORM, message

SOURCES = ["header:Key", "query:key", "body:meta.0.key", "template:receipt-{order.id}"]


def key_of(**request):
    found = find_key([*map(parse_source, SOURCES)], message(**request))
    return found and found[0]


def in_body(value):
    return {"body": f'{{"meta":[{{"key":{value}}}]}}'}


@pytest.mark.parametrize(
    ("request_", "key"),
    [
        ({"headers": [("KEY", " Résumé-请求 ")]}, "Résumé-请求"),
        ({"headers": [("Key", '"a\\"b"'), ("key", 'a"b')]}, 'a"b'),
        ({"headers": [("Key", "first")], "query": "key=second"}, "first"),
        ({"query": "key=a%2Fb"}, "a/b"),
        (in_body("18446744073709551617"), "18446744073709551617"),
        (in_body(f'"{"é" * 256}"'), "é" * 256),
        (in_body("null"), None),
        ({"body": "meta.0.key=from+a+form", "content_type": FORM}, "from a form"),
        ({"body": '{"order":{"id":7}}'}, "receipt-7"),
        ({"body": '{"order":{}}'}, None),
        ({"body": b"\xff"}, None),
    ],
)
def test_the_first_source_with_a_value_gives_the_key(request_, key):
    assert key_of(**request_) == key


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"headers": [("Key", " ")]}, "1 to 256 characters, and has 0"),
        ({"headers": [("Key", "k" * 257)]}, "and has 257"),
        ({"headers": [("Key", "a"), ("Key", "b")]}, "repeated with different values"),
        ({"query": "key=%E9"}, "not valid UTF-8"),
        (in_body('"a\\nb"'), "control character"),
        (in_body("true"), "a string or an integer"),
        (in_body("1.5"), "a string or an integer"),
        (in_body("[]"), "a string or an integer"),
        ({"body": '{"order":{"id":""}}'}, "body:order.id, part of the key"),
    ],
)
def test_a_bad_key_is_refused_with_its_cause(request_, cause):
    with pytest.raises(BadMessageError, match=cause):
        key_of(**request_)
