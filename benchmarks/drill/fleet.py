"""The proxies under test: balanced between, killed and started again."""

import asyncio
import random
from collections.abc import Callable
from typing import Self

from benchmarks.rig.processes import Proxy


class Fleet:
    def __init__(self, start: Callable[[], Proxy], size: int, tasks: asyncio.TaskGroup) -> None:
        self._start, self._size, self._tasks = start, size, tasks
        self._started: list[Proxy] = []
        self._changed = asyncio.Condition()
        self.up: dict[str, Proxy] = {}  # By URL.
        self.kills = 0

    def __enter__(self) -> Self:
        for _ in range(self._size):
            self._add()
        return self

    def __exit__(self, *_: object) -> None:
        self.up.clear()
        for proxy in self._started:
            proxy.kill()

    async def pick(self, dice: random.Random) -> str:
        """The URL of one that is up, as a load balancer would choose."""
        async with self._changed:
            await self._changed.wait_for(lambda: self.up)
        return dice.choice(list(self.up))

    async def complete(self) -> None:
        """Returns once all are up."""
        async with self._changed:
            await self._changed.wait_for(lambda: len(self.up) == self._size)

    def kill(self, url: str) -> None:
        """With SIGKILL, and starts another in its place."""
        if proxy := self.up.pop(url, None):
            proxy.kill()
            self.kills += 1
            self._add()

    def _add(self) -> None:
        self._started.append(self._start())
        self._tasks.create_task(self._admit(self._started[-1]))

    async def _admit(self, proxy: Proxy) -> None:
        await asyncio.to_thread(proxy.wait_until_ready)
        async with self._changed:
            self.up[proxy.url] = proxy
            self._changed.notify_all()
