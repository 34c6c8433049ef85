"""A request is written a turn after it has its connection. What ends before that is not sent."""

import asyncio
import queue

import pytest
from multidict import CIMultiDict

from gateway.message.request import Request
from gateway.upstream.client import Upstream
from gateway.upstream.handler import Handler
from gateway.upstream.pool import Link
from tests.upstream.test_untidy_answers import OK, answering, calls, serving


@pytest.mark.parametrize("event", ["answer", "half an answer", "hang-up"])
async def test_a_provider_that_speaks_or_leaves_before_the_write_gets_nothing(monkeypatch, event):
    received, loop, expect = queue.Queue(), asyncio.get_running_loop(), Handler.expect_answer

    def talk(connection):
        data = b""
        try:
            data = connection.recv(65536)
        finally:
            received.put(data)

    # No provider can aim at one turn of the loop, so its part is handed to the protocol.
    def expect_answer(protocol, method):
        expect(protocol, method)
        happenings = {
            "answer": lambda: protocol.data_received(OK),
            "half an answer": lambda: protocol.data_received(OK[:9]),
            "hang-up": protocol.transport.close,
        }
        loop.call_soon(happenings[event])

    monkeypatch.setattr(Handler, "expect_answer", expect_answer)
    with serving(talk) as (url, _):
        upstream, request = Upstream(Link(url)), Request("POST", "/send", "", CIMultiDict(), b"{}")
        ended = await asyncio.wait_for(upstream.call(request, loop.time() + 600), 30)
        await upstream.close()
        arrived = await asyncio.to_thread(received.get, timeout=30)

    assert (ended.connected, arrived) == (False, b"")


async def test_a_stray_line_end_before_the_write_stops_nothing(monkeypatch):
    expect = Handler.expect_answer

    def expect_answer(protocol, method):
        expect(protocol, method)
        asyncio.get_running_loop().call_soon(protocol.data_received, b"\r\n")

    monkeypatch.setattr(Handler, "expect_answer", expect_answer)
    with serving(answering(OK)) as (url, accepted):
        (answer,) = await asyncio.wait_for(calls(Link(url)), 30)

    assert (answer.status, len(accepted)) == (200, 1)
