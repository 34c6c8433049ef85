"""The log's reader may stall, and the gateway does not."""

import json
import subprocess
import sys

LINES = 12_000
# More than the pipe and the backlog hold, then a last line once the reader is back.
WRITER = f"""
import asyncio, sys
from gateway.telemetry.logs import Logger
from gateway.telemetry.stdout import Stdout

async def main():
    stdout = Stdout()
    log = Logger(stdout)
    for number in range({LINES}):
        log.info("line", number=number, text="é" * 500)
        await asyncio.sleep(0)
    print("never blocked", file=sys.stderr)
    await stdout.drain(60)
    log.info("last")
    await asyncio.sleep(0.1)
    await stdout.drain(60)

asyncio.run(main())
"""


def test_lines_wait_for_a_stalled_reader_and_those_dropped_are_counted(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER], **pipes) as writer:
        assert writer.stderr.readline() == b"never blocked\n"
        *kept, last, dropped = map(json.loads, writer.stdout)
    assert [line["number"] for line in kept] == list(range(len(kept)))
    assert (last["event"], dropped["event"]) == ("last", "log_dropped")
    assert len(kept) + dropped["lines"] == LINES
