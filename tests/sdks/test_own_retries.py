"""Some SDKs send again without being asked. Each of those tries would be a second email."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
import trustme

from tests.sdks import boto
from tests.sdks.fakes import FIRST_ID
from tests.sdks.table import each_driver
from tests.support.background import Loop, eventually, in_thread


@contextmanager
def counting_connections(url):
    """A TCP relay to `url`. An SDK that has timed out comes back on a new connection."""
    base, _, port = url.rpartition(":")
    connections = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
        writer.close()

    async def relay(from_sdk, to_sdk):
        connections.append(asyncio.current_task())
        from_gateway, to_gateway = await asyncio.open_connection("127.0.0.1", int(port))
        await asyncio.gather(copy(from_sdk, to_gateway), copy(from_gateway, to_sdk))

    async def stop():
        server.close()
        for connection in connections:
            connection.cancel()
        await asyncio.gather(*connections, return_exceptions=True)

    loop = Loop()
    server = loop.run(asyncio.start_server(relay, "127.0.0.1", 0))
    try:
        yield f"{base}:{server.sockets[0].getsockname()[1]}", connections
    finally:
        loop.run(stop())
        loop.close()


@pytest.fixture
def top(driver, tmp_path, monkeypatch):
    """Mailjet's SDK retries only over https."""
    if driver.preset != "mailjet":
        return {}
    authority, pem = trustme.CA(), tmp_path / "gateway.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "authority.pem"))
    return {"tls": {"cert": str(pem), "key": str(pem)}}


@pytest.fixture
def send_with_a_slow_answer(job, api, gateway, provider):
    """The provider answers only once the SDK has given up on its first try and begun another."""

    def run(send):
        answer = threading.Event()
        api.next_time(gate=answer)
        with counting_connections(gateway.url) as (url, connections):
            sending = in_thread(send, replace(job, url=f"{url}/mail", retries=5, timeout=1.0))
            eventually(lambda: (provider.posts and len(connections) > 1) or sending.done())
            answer.set()
            return sending.result(60)

    return run


@each_driver(
    [
        "anymail-ses",
        "mailersend",
        "mailgun-attachment",
        "mailjet",
        "postmark",
        "postmark-batch",
        "ses-v1",
        "ses-v2-raw",
    ]
)
def test_a_retry_after_a_slow_answer_gets_the_first_tries_id(
    driver, send_with_a_slow_answer, gateway, provider
):
    assert send_with_a_slow_answer(driver.send) == FIRST_ID
    assert gateway.metric("idempost_requests_total", status="replayed") >= 1
    assert len(provider.received) == 1


@each_driver(["ses-v2"])
def test_boto3s_retry_sends_once_even_with_no_key(driver, send_with_a_slow_answer, provider):
    assert send_with_a_slow_answer(lambda job: boto.v2(job, tags=[])) == FIRST_ID
    assert len(provider.received) == 1


@each_driver(["brevo", "mailgun", "postmark", "ses-v1", "ses-v2"])
def test_a_retry_after_a_server_error_is_held(driver, job, api, provider):
    api.next_time(status=500, body=b"")
    with pytest.raises(Exception, match="may have been delivered, so it is held"):
        driver.send(replace(job, retries=1))
    assert len(provider.posts) == 1


@each_driver(["senddart"])
def test_senddarts_retry_after_a_503_goes_on_with_the_key_that_senddart_remembers(
    driver, job, api, provider
):
    api.next_time(status=503, body={})
    assert driver.send(replace(job, retries=1))
    first, second = provider.received
    assert second.headers["Idempotency-Key"] == first.headers["Idempotency-Key"]
