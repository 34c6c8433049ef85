"""Senders as careless as real ones: they retry everything, hang up early and race themselves."""

import asyncio
import random
import time
from collections.abc import Iterator, Sequence

import aiohttp

from benchmarks.drill.fleet import Fleet
from benchmarks.rig import mail

# Tells the provider which proxy a request came through, so that the drill can kill that one.
VIA = "X-Drill-Via"

_SENDERS = 32
_SHARE_SENT_TWICE_AT_ONCE = 0.1
_SHARE_HUNG_UP_ON = 0.05
_HANG_UP_SECONDS = 0.015
_LONGEST_PAUSE = 0.5
_HELD_ANSWERS = 3  # After so many, a sender leaves the email to an operator.
_GIVE_UP_SECONDS = 180


class Senders:
    def __init__(self, seed: int, fleet: Fleet, client: aiohttp.ClientSession) -> None:
        self._seed, self._fleet, self._client = seed, fleet, client
        self.succeeded: set[str] = set()  # The emails whose sender saw a success.

    async def send(self, emails: Sequence[str]) -> None:
        queue = iter(emails)
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_SENDERS):
                tasks.create_task(self._work(queue, tasks))

    async def _work(self, queue: Iterator[str], tasks: asyncio.TaskGroup) -> None:
        for email in queue:
            # Only retries go on during a restart, or the mail would run out between two kills.
            await self._fleet.complete()
            dice = random.Random(f"{self._seed} sender {email}")
            copies = 2 if dice.random() < _SHARE_SENT_TWICE_AT_ONCE else 1
            jobs = [
                tasks.create_task(self._retry(email, random.Random(dice.random())))
                for _ in range(copies)
            ]
            await asyncio.wait(jobs, timeout=1)  # A slow email is retried in the background.

    async def _retry(self, email: str, dice: random.Random) -> None:
        give_up, pause, held = time.monotonic() + _GIVE_UP_SECONDS, 0.01, 0
        while held < _HELD_ANSWERS and time.monotonic() < give_up:
            try:
                status, text = await self._post(email, dice)
            except (aiohttp.ClientError, TimeoutError):
                pass
            else:
                if status == 200:
                    self.succeeded.add(email)
                    return
                held += status == 503 and "OUTCOME_UNKNOWN" in text
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _post(self, email: str, dice: random.Random) -> tuple[int, str]:
        patience = _HANG_UP_SECONDS if dice.random() < _SHARE_HUNG_UP_ON else 30
        url = await self._fleet.pick(dice)
        headers = {**mail.headers(email), VIA: url}
        async with (
            asyncio.timeout(patience),
            self._client.post(url + mail.PATH, data=mail.body(email), headers=headers) as answer,
        ):
            return answer.status, await answer.text()
