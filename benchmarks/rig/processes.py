"""Servers in processes of their own."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from benchmarks.rig.errors import InvalidRunError

_CLONE = Path(__file__).parents[2]
_START_SECONDS = 120


class Process:
    """Starts at once and logs to a file. Its `with` waits for `ready`, and kills it at the end."""

    def __init__(self, folder: Path, name: str, *command: str | Path, ready: str) -> None:
        """`ready` is a pattern that its log matches once it serves."""
        self.name, self._ready = name, re.compile(ready)
        # The user's own gateway settings must not point it at a real store or provider.
        environment = {n: v for n, v in os.environ.items() if not n.startswith("IDEMPOST_")}
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".log", delete=False) as log:
            self._log = Path(log.name)
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=_CLONE,
                env=environment,
            )
        self.pid = self._child.pid

    def wait_until_ready(self) -> re.Match[str]:
        give_up = time.monotonic() + _START_SECONDS
        while not (found := self._ready.search(log := self._log.read_text())):
            if self._child.poll() is not None or time.monotonic() > give_up:
                raise InvalidRunError(f"{self.name} did not start: {log[-2000:]}")
            time.sleep(0.02)
        return found

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._child.send_signal(signal.SIGCONT)

    def __enter__(self) -> Self:
        try:
            self.wait_until_ready()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Proxy(Process):
    """A Python module that takes a free port, and names it in its log as the gateway does."""

    url: str

    def __init__(self, folder: Path, name: str, module: str, *arguments: str | Path) -> None:
        command = sys.executable, "-m", module, *arguments
        super().__init__(folder, name, *command, ready=r'.*"listening".*\n')

    def wait_until_ready(self) -> re.Match[str]:
        found = super().wait_until_ready()
        self.announced: dict[str, str] = json.loads(found[0])
        self.url = self.announced["url"]
        return found
