"""An exchange knows whether it ever began to write, and never makes a second."""

import asyncio
import socket
import ssl
from contextlib import asynccontextmanager, suppress

import pytest
import trustme
from multidict import CIMultiDict

from gateway.message.request import Request
from gateway.upstream.client import Upstream
from gateway.upstream.pool import Link
from tests.support.provider import Act, FakeProvider, gated


@asynccontextmanager
async def client(url, **link):
    upstream = Upstream(Link(url, **link))

    def call(method="POST", body=b"{}", seconds=30):
        deadline = asyncio.get_running_loop().time() + seconds
        return upstream.call(Request(method, "/send", "", CIMultiDict(), body), deadline)

    yield call
    await upstream.close()


@pytest.fixture
def secure(tmp_path):
    """A provider with a private authority, and that authority's file."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    provider = FakeProvider(tls=context)
    yield provider, tmp_path / "ca.pem"
    provider.close()


@pytest.mark.parametrize("method", ["POST", "PUT", "GET", "DELETE"])
async def test_a_dropped_request_is_unknown_and_never_repeated(provider, method):
    async with client(provider.url) as call:
        await call()  # So that the next one reuses a connection.
        provider.otherwise = lambda _: Act(drop=True)
        assert (await call(method)).connected
    assert len(provider.received) == 2


async def test_a_wait_for_a_free_connection_is_not_sent(provider):
    slow = provider.script(gated())
    async with client(provider.url, connections=1) as call:
        first = asyncio.ensure_future(call())
        await asyncio.to_thread(provider.wait_for, 1)
        second = await call(seconds=0.1)
        slow.gate.set()
        assert ((await first).status, second.connected, second.timed_out) == (200, False, True)
    assert len(provider.received) == 1


async def test_a_send_leaves_the_queue_while_there_is_no_time_left_for_an_answer(provider):
    slow = provider.script(gated(), gated())
    async with client(provider.url, connections=1) as call:
        first = asyncio.ensure_future(call())
        await asyncio.to_thread(provider.wait_for, 1)
        asyncio.get_running_loop().call_later(0.95, slow.gate.set)
        assert not (await call(seconds=1)).connected
        await first
    assert len(provider.received) == 1


@asynccontextmanager
async def hasty(status, then):
    """A provider that answers once it has the headers."""

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 %d -\r\nContent-Length: 2\r\n\r\n{}" % status)
        await then(reader)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def hang_up(_):
    pass


async def test_a_refusal_that_comes_during_the_upload_is_heard():
    async with hasty(413, hang_up) as url, client(url) as call:
        assert (await call(body=bytes(32 << 20))).status == 413


async def test_a_success_that_comes_during_the_upload_does_not_cut_it_short():
    body, arrived = bytes(32 << 20), asyncio.Future()

    async def read_on(reader):
        arrived.set_result(await reader.readexactly(len(body)))

    async with hasty(200, read_on) as url, client(url) as call:
        assert (await call(body=body)).status == 200
        assert await arrived == body


async def test_a_success_for_half_a_request_is_unknown():
    async with hasty(200, hang_up) as url, client(url) as call:
        assert (await call(body=bytes(32 << 20))).connected


async def test_a_handshake_that_hangs_is_not_sent():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with client(f"https://127.0.0.1:{silent.getsockname()[1]}") as call:
            assert not (await call(seconds=0.1)).connected


async def test_a_timeout_stops_the_upload_so_that_it_cannot_arrive_late():
    body, arrived = bytes(32 << 20), 0
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        async with client(f"http://127.0.0.1:{stalled.getsockname()[1]}") as call:
            assert (await call(body=body, seconds=0.5)).connected
            with stalled.accept()[0] as connection, suppress(ConnectionResetError):
                while chunk := await asyncio.to_thread(connection.recv, 1 << 20):
                    arrived += len(chunk)
    assert arrived < len(body)


async def test_a_certificate_is_trusted_only_with_its_ca_file(secure):
    provider, ca_file = secure
    async with client(provider.url) as wary, client(provider.url, ca_file=ca_file) as trusting:
        refused = await wary()
        assert (refused.connected, refused.cause) == (False, "its TLS certificate is not trusted")
        assert (await trusting()).status == 200
    assert len(provider.received) == 1


@pytest.mark.parametrize("allowed", [True, False])
async def test_a_forward_proxy_tunnels_the_send_or_proves_it_not_sent(secure, allowed):
    (provider, ca_file), asked = secure, []

    async def copy(source, sink):
        while chunk := await source.read(65536):
            sink.write(chunk)
        sink.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        writer.write(b"HTTP/1.1 %d -\r\nContent-Length: 0\r\n\r\n" % (200 if allowed else 403))
        if allowed:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", provider.port)
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        writer.close()

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        address = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        async with client(provider.url, ca_file=ca_file, proxy=address) as call:
            answer = await call()
    assert asked == [[b"CONNECT", b"127.0.0.1:%d" % provider.port]]
    assert answer.status == 200 if allowed else not answer.connected
    assert len(provider.received) == allowed


async def test_no_cookie_is_kept_between_callers(provider):
    provider.otherwise = lambda _: Act(headers={"Set-Cookie": "account=first"})
    # By name, since a cookie jar would ignore an address anyway.
    async with client(f"http://localhost:{provider.port}") as call:
        await call()
        await call()
    assert "Cookie" not in provider.received[1].headers
