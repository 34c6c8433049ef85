"""One run of the drill, and what it must show."""

import asyncio
import random
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aiohttp import web

from benchmarks.drill.fleet import Fleet
from benchmarks.drill.provider import FaultyProvider
from benchmarks.drill.senders import VIA, Senders
from benchmarks.drill.tally import Tally, count
from benchmarks.rig import mail
from benchmarks.rig.bare_proxy import bare_proxy
from benchmarks.rig.gateways import Gateway
from benchmarks.rig.processes import Proxy

# On PostgreSQL, a dead gateway holds its keys for this long and five seconds more.
_TIMEOUT = "1s"


@dataclass(frozen=True)
class Drill:
    seed: int
    emails: int
    kills: int
    remembers: bool  # Whether the provider dedupes by key.
    protected: bool = True  # Otherwise the bare proxy stands where the gateway would.
    database: str | None = None  # A PostgreSQL URL for two gateways. Otherwise one is on SQLite.

    async def run(self, folder: Path) -> Tally:
        folder = Path(tempfile.mkdtemp(dir=folder))
        emails = [f"email-{number:06}" for number in range(self.emails)]
        fatal = self._fatal(emails)

        def heard(request: web.BaseRequest) -> None:
            """Kills at the worst moment: the provider has the request, and has not answered."""
            key, via = request.headers["Idempotency-Key"], request.headers[VIA]
            if key in fatal and via in fleet.up:
                fatal.remove(key)
                fleet.kill(via)

        provider = FaultyProvider(self.seed, self.remembers, heard)
        async with (
            mail.provider_at(provider.handle) as upstream,
            mail.client() as client,
            asyncio.TaskGroup() as tasks,
        ):
            start = partial(self._start, folder, upstream)
            with Fleet(start, 2 if self.database else 1, tasks) as fleet:
                senders = Senders(self.seed, fleet, client)
                await senders.send(emails)
                await fleet.complete()
                proxy = next(iter(fleet.up.values()))
                states = await asyncio.to_thread(proxy.states) if isinstance(proxy, Gateway) else {}
        return count(
            emails,
            delivered=provider.delivered,
            confirmed=provider.confirmed,
            succeeded=senders.succeeded,
            states=states,
            kills=fleet.kills,
        )

    def failures(self, tally: Tally) -> list[str]:
        """Empty if the run showed what it must."""
        if not self.protected:
            return [] if tally.sent_twice else ["it saw no duplicate, so it proves nothing"]
        forbidden = {
            "sent twice": tally.sent_twice,
            "swallowed": tally.swallowed,
            "in doubt and not listed": tally.unlisted,
            "held although the provider remembers keys": tally.held if self.remembers else [],
        }
        found = [
            f"{len(some)} {what}, such as {some[0]}" for what, some in forbidden.items() if some
        ]
        if self.kills and not tally.kills:
            found.append("no gateway was killed, so it proves too little")
        return found

    def _fatal(self, emails: list[str]) -> set[str]:
        """The emails that a proxy dies sending: one near the middle of each equal stretch."""
        dice = random.Random(f"{self.seed} kills")
        places = ((kill + dice.uniform(0.25, 0.75)) / self.kills for kill in range(self.kills))
        return {emails[int(place * len(emails))] for place in places}

    def _start(self, folder: Path, upstream: str) -> Proxy:
        if not self.protected:
            return bare_proxy(folder, upstream)
        store, memory = self.database or folder / "idempost.db", "1d" if self.remembers else "0s"
        return Gateway(folder, upstream, store, timeout=_TIMEOUT, provider_remembers=memory)
