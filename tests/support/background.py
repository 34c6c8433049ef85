"""Servers run on an event loop of their own, so that tests and SDKs can simply block."""

import asyncio
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import uvloop

in_thread = ThreadPoolExecutor(100).submit


class Loop:
    def __init__(self):
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    def close(self):
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


def eventually(condition, seconds=20):
    """Polls until `condition` returns something true, and returns that."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.01)
    return value


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
