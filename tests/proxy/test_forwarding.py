"""What crosses the gateway, and where it goes."""

import gc
import gzip
import json
import re
import ssl

import pytest
import trustme
from multidict import CIMultiDict

from tests.support.background import in_thread
from tests.support.gateways import EMAIL, fetch
from tests.support.provider import Act


def test_a_send_reaches_the_provider_as_it_came(serve, provider):
    gateway = serve(upstream=f"{provider.url}/base/", prefix="/mail")
    body = b'{ "to" : "grace@example.com", "n": 1.50 }'
    headers = {"X-Note": "café", "Connection": "X-Hop", "X-Hop": "1", "Accept-Encoding": "br"}
    gateway.send(body=body, path="/mail/%7Esend/u%40x?q=%2f&z=%zz", headers=headers)
    (received,) = provider.received
    assert (received.target, received.body) == ("/base/%7Esend/u%40x?q=%2f&z=%zz", body)
    assert dict(received.headers) == {
        "Host": f"127.0.0.1:{provider.port}",
        "Authorization": "Bearer sk-test-4f9a",
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
        "Idempotency-Key": "invoice-7",
        "X-Note": "café",
        "Accept-Encoding": "identity",
    }


def test_a_compressed_send_goes_as_it_is_and_matches_its_plain_twin(serve, provider):
    gateway, packed = serve(), gzip.compress(json.dumps(EMAIL).encode())
    assert gateway.send(body=packed, headers={"Content-Encoding": "gzip"}).said == "200 sent"
    assert gateway.send().said == "200 replayed"
    assert gateway.send("b", packed[:-9], headers={"Content-Encoding": "gzip"}).said == "200 sent"
    assert [request.body for request in provider.posts] == [packed, packed[:-9]]


def test_a_replay_is_readable_even_if_the_provider_compressed_its_answer(serve, provider):
    gateway = serve()
    provider.script(Act(200, gzip.compress(b'{"id":1}'), {"Content-Encoding": "gzip"}))
    assert gateway.send().json == gateway.send().json == {"id": 1}


def test_no_spelling_of_a_route_slips_past_it(serve, provider):
    gateway = serve(routes=["/v3/*/messages"])
    paths = ["/v3/a/messages", "/V3/A/Messages/", "//v3//a/%6Dessages"]
    assert [gateway.send(path=path).said for path in paths] == ["200 sent", *["200 replayed"] * 2]
    for path in ("/x/../v3/a/messages", "/v3/a/%2e/messages"):
        assert gateway.send(path=path).said == "400 refused"
    assert len(provider.posts) == 1


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE", "POST"])
def test_other_traffic_is_streamed_past_the_body_limit(serve, provider, method):
    gateway, body = serve({"limits": {"body": "1KB"}}, routes=["/send"]), bytes(1 << 20)
    provider.otherwise = lambda request: Act(207, request.body)
    answer = fetch(method, gateway.url, "/domains", body, {"Idempotency-Key": "k"})
    assert (answer.said, answer.body == body, gateway.records()) == ("207 unprotected", True, [])


def test_a_provider_is_chosen_by_host_then_by_the_longest_prefix(serve, provider):
    places = {"a": {"prefix": "/mail"}, "b": {"prefix": "/mail/eu"}, "c": {"host": "ses.internal"}}
    providers = {n: {"upstream": f"{provider.url}/{n}", **place} for n, place in places.items()}
    gateway = serve({"providers": providers})
    gateway.send("1", path="/mail/europe")
    gateway.send("2", path="/mail/eu/send")
    gateway.send("3", path="/mail/send", headers={"Host": "SES.internal:8080"})
    assert gateway.send("4", path="/mailbox").said == "404 refused"
    assert [r.target for r in provider.received] == ["/a/europe", "/b/send", "/c/mail/send"]


def test_the_proxy_port_speaks_tls(serve, tmp_path):
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    pem = tmp_path / "gateway.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    gateway = serve({"tls": {"cert": str(pem), "key": str(pem)}})
    sends = [
        fetch("POST", gateway.url, "/", EMAIL, {"Idempotency-Key": "k"}, trusting) for _ in "12"
    ]
    assert [send.said for send in sends] == ["200 sent", "200 replayed"]


def test_an_unprotected_request_is_forwarded_though_its_caller_does_not_wait(serve, provider):
    gateway = serve(routes=["/send"])
    gateway.connect(b"POST /other HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n{}").close()
    provider.wait_for(1)
    assert provider.received[0].body == b"{}"


def test_large_and_small_sends_in_one_pipeline_each_go_once(serve, provider):
    sizes = [10, 3 << 20, *[10] * 50, 1 << 20, 10]
    provider.otherwise = lambda received: Act(body={"echo": "y" * len(received.body)})
    requests = []
    for number, size in enumerate(sizes):
        body, last = json.dumps({"text": "x" * size}), number == len(sizes) - 1
        head = f"Idempotency-Key: k{number}\r\nContent-Length: {len(body)}\r\n"
        head += "Connection: close\r\n" if last else ""
        requests.append(f"POST /send HTTP/1.1\r\nHost: x\r\n{head}\r\n{body}".encode())

    with serve().connect(b"") as connection, connection.makefile("rb") as answers:
        in_thread(connection.sendall, b"".join(requests))
        statuses = re.findall(rb"Idempotency-Status: (\w+)", answers.read())

    assert statuses == [b"sent"] * len(sizes)
    assert [len(post.json["text"]) for post in provider.posts] == sizes


def test_a_send_leaves_nothing_for_the_cycle_collector(serve):
    gateway = serve()
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        said = [gateway.send().said for _ in range(2)]
        gc.collect()
        kinds = {type(each).__name__ for each in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()

    assert said == ["200 sent", "200 replayed"]
    assert not kinds & {"Exchange", "HttpSend", "Claimant", "Settlement", "Trace"}


@pytest.mark.parametrize(
    ("key", "status", "said"),
    [("k", 200, "200 sent"), ("k", 422, "422 not-sent"), (None, 200, "200 unprotected")],
)
def test_an_answer_may_repeat_a_header(serve, provider, key, status, said):
    provider.script(Act(status=status, headers=CIMultiDict(Vary="Origin", vary="Accept")))

    answer = serve().send(key)

    assert (answer.said, answer.headers.get_all("Vary")) == (said, ["Origin", "Accept"])
    assert len(provider.posts) == 1
