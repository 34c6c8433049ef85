"""Servers in processes of their own."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from benchmarks.rig.errors import InvalidRunError

CLONE = Path(__file__).parents[2]
_START_SECONDS = 120
# What systemd does between fork and exec. The socket comes in as standard input.
_ACTIVATE = "sh", "-c", 'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3<&0 </dev/null', "sh"


def cpu_seconds(pid: int) -> float:
    """What all the threads of a process have used so far. Linux only."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


class Process:
    """Starts at once and logs to a file. Its `with` waits for `ready`, and kills it at the end."""

    def __init__(
        self,
        folder: Path,
        name: str,
        *command: str | Path,
        ready: str,
        listener: socket.socket | None = None,
        source: Path = CLONE,
    ) -> None:
        """`ready` is a pattern that its log matches once it serves.

        A `listener` is passed to it by socket activation. It runs in `source`, where Python finds
        its modules first.
        """
        self.name, self._ready = name, ready
        # The user's own gateway settings must not point it at a real store or provider.
        environment = {n: v for n, v in os.environ.items() if not n.startswith("IDEMPOST_")}
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".log", delete=False) as log:
            self._log = Path(log.name)
            self._child = subprocess.Popen(
                (*_ACTIVATE, *command) if listener else command,
                stdin=listener.fileno() if listener else subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=source,
                env=environment,
            )
        self.pid = self._child.pid

    def wait_until_ready(self) -> re.Match[str]:
        return self._wait_for(self._ready)

    def _wait_for(self, pattern: str) -> re.Match[str]:
        give_up = time.monotonic() + _START_SECONDS
        while not (found := re.search(pattern, log := self._log.read_text())):
            if self._child.poll() is not None or time.monotonic() > give_up:
                raise InvalidRunError(f"{self.name} did not start: {log[-2000:]}")
            time.sleep(0.02)
        return found

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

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

    def __init__(
        self,
        folder: Path,
        name: str,
        module: str,
        *arguments: str | Path,
        listener: socket.socket | None = None,
        source: Path = CLONE,
    ) -> None:
        command, ready = (sys.executable, "-m", module, *arguments), r'.*"listening".*\n'
        super().__init__(folder, name, *command, ready=ready, listener=listener, source=source)

    def wait_until_ready(self) -> re.Match[str]:
        found = super().wait_until_ready()
        self.announced: dict[str, str] = json.loads(found[0])
        self.url = self.announced["url"]
        return found
