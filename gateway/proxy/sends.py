"""A keyed request as the ledger sees it: what single sends and split batches have in common."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from multidict import CIMultiDict

from gateway.ledger.send import Item, Result, Try, Verdict
from gateway.message.answer import Answer
from gateway.message.exact_json import dumps
from gateway.message.request import Message, Request
from gateway.message.sources import Header, Source
from gateway.message.summary import Summary
from gateway.outcome import Fate, Outcome, Problem, Reason, Sighting, Status
from gateway.proxy import judging, payloads, problems
from gateway.proxy.call import Call, Reply
from gateway.proxy.teams import Credential
from gateway.store.record import Payload
from gateway.upstream.attempt import NoAnswer

STATUS_OF = {
    Result.SENT: Status.SENT,
    Result.NOT_SENT: Status.NOT_SENT,
    Result.IN_DOUBT: Status.UNCERTAIN,
    Result.UNPROTECTED: Status.UNPROTECTED,
    Result.REPLAYED: Status.REPLAYED,
    Result.CONFLICT: Status.CONFLICT,
    Result.IN_FLIGHT: Status.IN_FLIGHT,
    Result.HELD: Status.UNCERTAIN,
    Result.BLOCKED: Status.REFUSED,
}


@dataclass(slots=True)
class Caller:
    credential: Credential | None
    teams: Sequence[str]


class ProviderSend(ABC):
    """Implements the ledger's `Send`."""

    items: Sequence[Item]

    def __init__(
        self, call: Call, message: Message, caller: Caller, took: Callable[[float], None]
    ) -> None:
        self.call, self.message, self.credential = call, message, caller.credential
        self.config = call.destination.provider
        self.preset = self.config.preset
        self.provider, self.route, self.policy = self.config.name, call.path, call.route.policy
        self.teams = caller.teams
        self._took = took
        self._searches: dict[str, object] = {}
        # The last try's answer, and what it proved about the request as a whole.
        self.heard: Answer | NoAnswer | None = None
        self.outcome = Outcome(Fate.NOT_SENT)

    @abstractmethod
    def message_of(self, item: Item) -> Message: ...

    @abstractmethod
    def request_for(self, item: Item) -> Request:
        """An uncompressed request that would send this item alone."""

    @abstractmethod
    def memory(self, item: Item) -> str | None: ...

    @abstractmethod
    async def forward(self, items: Sequence[Item], record_id: str, deadline: float) -> Try: ...

    @abstractmethod
    def reply(self, verdicts: Sequence[Verdict]) -> Reply: ...

    def statuses(self, verdicts: Sequence[Verdict]) -> list[Status]:
        """One for each item of the request."""
        return [STATUS_OF[verdict.result] for verdict in verdicts]

    def abandoned(self) -> bool:
        return self.call.abandoned()

    def summary(self, item: Item) -> Summary:
        return self.preset.summary(self.message_of(item))

    def payload(self, item: Item) -> Payload | None:
        request, sources = self.request_for(item), self.config.credential
        return payloads.pack(request, self.message, sources, self.credential, self.policy.key)

    def can_look_up(self, item: Item) -> bool:
        return self._search_target(item) is not None

    async def look_up(self, item: Item, deadline: float) -> Sequence[Sighting]:
        target, look_up = self._search_target(item), self.preset.look_up
        if not (target and look_up and item.key):
            return ()
        if target not in self._searches:  # The items of a merge share a key, and so a search.
            self._searches[target] = await self._search(target, deadline)
        return [*look_up.sightings(item.key, self.message_of(item), self._searches[target])]

    def _search_target(self, item: Item) -> str | None:
        look_up = self.preset.look_up
        return look_up.target(item.key, self.message_of(item)) if look_up and item.key else None

    async def _search(self, target: str, deadline: float) -> object:
        headers = CIMultiDict({"Accept": "application/json"})
        for source in (*self.config.credential, *self.preset.credential):
            if isinstance(source, Header) and (value := self.message.headers.get(source.name)):
                headers[source.name] = value
        path, _, query = target.partition("?")
        request = Request("GET", path, query, headers)
        answer = await self.call.destination.upstream.call(request, deadline)
        return answer.json() if isinstance(answer, Answer) and answer.status == 200 else None

    async def _ask(self, request: Request, deadline: float) -> Try:
        """Calls the provider. The one outcome is the whole request's."""
        began = time.perf_counter()
        heard = self.heard = await self.call.destination.upstream.call(request, deadline)
        self._took(time.perf_counter() - began)
        if isinstance(heard, NoAnswer):
            self.call.trace.details["cause"] = heard.cause
        outcome = self.outcome = judging.judge(heard, self.policy, self.preset)
        if outcome.fate is Fate.ACCEPTED:
            return Try([outcome])
        return Try([outcome], judging.is_transient(heard, outcome), judging.retry_after(heard))

    def _memory_of(self, source: Source, key_as_sent: object) -> str:
        """The provider dedupes only within one account, and only by the very same key."""
        secret = self.credential and self.credential.secret
        known_by = [self.config.upstream, secret, str(source), key_as_sent]
        return hashlib.sha256(dumps(known_by)).hexdigest()[:32]

    def _failure(self, status: Status) -> Reply:
        """The answer when the provider was called and did not accept."""
        heard = self.heard
        assert heard is not None
        if isinstance(heard, NoAnswer):
            problem = problems.no_answer(heard, earlier_doubt=status is Status.UNCERTAIN)
        elif self.outcome.reason is Reason.UNREADABLE_ANSWER and not heard.readable:
            problem = problems.unknown("its answer was cut short or too large")
        else:
            return Reply(heard, status)
        return self._problem(replace(problem, status=status))

    def _problem(self, problem: Problem) -> Reply:
        self.call.trace.details["code"] = problem.code
        return Reply(problems.as_answer(problem, self.config, self.route), problem.status)

    def _as_replay(self, answer: Answer) -> Answer:
        status, body, unchanged = answer.status, answer.body, self.preset.replays_unchanged
        if not (unchanged and unchanged(answer)):
            status = self.policy.replay_status or status
            if self.policy.replay_fields and isinstance(fields := answer.json(), dict):
                body = dumps({**fields, **self.policy.replay_fields})
        return Answer(status, (*answer.headers, ("Idempotent-Replayed", "true")), body)
