"""A batch whose items each have a record: forwarding some of them, and answering for all."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import is_
from typing import Any

from multidict import CIMultiDict

from gateway.ledger.send import Item, Result, Try, Verdict
from gateway.message import exact_json
from gateway.message.answer import Answer, json_answer
from gateway.message.batch import BatchShape
from gateway.message.paths import replaced, value_at
from gateway.message.request import Message, Request
from gateway.message.sources import Header, Source
from gateway.message.summary import Summary, summary_of
from gateway.outcome import Fate, Outcome, Problem, Reason, Status
from gateway.policy import KEY_HEADER
from gateway.providers.preset import Receipt
from gateway.proxy import judging, problems
from gateway.proxy.call import Call, Reply
from gateway.proxy.sends import Caller, ProviderSend

# How the parts of a shared key begin.
BY_RECIPIENT = "to:"
BY_POSITION = "#"


@dataclass(slots=True)
class Split:
    shape: BatchShape
    values: list[Any]  # The request's items, as they came.
    items: list[Item] = field(default_factory=list)  # Those that the ledger is to decide.
    # For each position: the index of its item, or what is wrong with it.
    fates: list[int | Problem] = field(default_factory=list)
    key_sources: list[Source | None] = field(default_factory=list)  # Of keys in the items.


class BatchSend(ProviderSend):
    def __init__(
        self,
        call: Call,
        message: Message,
        caller: Caller,
        took: Callable[[float], None],
        split: Split,
    ) -> None:
        super().__init__(call, message, caller, took)
        self.items = split.items
        self._split, self._shape = split, split.shape
        self._rest = replace(message, body=replaced(message.body, split.shape.items, []))
        self._document: Any = None  # The provider's answer, parsed.
        self._results: dict[int, Any] | None = None  # By position; None unless they lined up.

    def message_of(self, item: Item) -> Message:
        return self.message.item(self._split.values[_position(item)])

    def request_for(self, item: Item) -> Request:
        return self._request_with([_position(item)])

    def summary(self, item: Item) -> Summary:
        message, shared = self.message_of(item), self.preset.summary(self._rest)
        bare = self._shape.recipient == ()
        own = summary_of([message.body], []) if bare else self.preset.summary(message)
        return Summary(own.to, own.subject or shared.subject)

    def memory(self, item: Item) -> str | None:
        """Only a key inside the item means the same to the provider in a batch of other items."""
        source = self.preset.remembered_key or self._split.key_sources[_position(item)]
        if source is None or isinstance(source, Header):
            return None
        key = source.read(self.message_of(item))
        return None if key is None else self._memory_of(source, key)

    async def forward(self, items: Sequence[Item], record_id: str, deadline: float) -> Try:
        wanted = carried = [*map(_position, items)]
        request = self.call.request
        if self.policy.mode == "observe":
            carried = [*range(len(self._split.values))]
        elif len(wanted) < len(self._split.values):
            request = await asyncio.to_thread(self._request_with, wanted)
        if request is not self.call.request or self.call.always_split:
            request = self._with_new_key(request)
        attempt = await self._ask(request, deadline)
        self._results = self._lined_up(carried)
        if self._results is not None:
            attempt.outcomes = [self._outcome_of(self._results[position]) for position in wanted]
            attempt.transient &= all(map(self._has_failed, self._results.values()))
            return attempt
        if self.outcome.fate is Fate.ACCEPTED and isinstance(self.heard, Answer):
            evidence = judging.for_keeping(self.heard)
            self.outcome = Outcome(Fate.UNKNOWN, evidence, Reason.UNREADABLE_ANSWER)
        attempt.outcomes = [self.outcome] * len(wanted)
        return attempt

    def statuses(self, verdicts: Sequence[Verdict]) -> list[Status]:
        own = super().statuses(verdicts)
        statuses = []
        for position, fate in enumerate(self._split.fates):
            if isinstance(fate, Problem):
                statuses.append(fate.status)
            elif self.policy.mode == "observe" and position != _position(self.items[fate]):
                statuses.append(Status.REPLAYED)  # A repeat, which `enforce` would have left out.
            else:
                statuses.append(own[fate])
        return statuses

    def reply(self, verdicts: Sequence[Verdict]) -> Reply:
        status = overall(self.statuses(verdicts))
        heard = self.heard
        if heard is not None and self._results is None:
            return self._no_results(verdicts, status)
        if verdicts and all(verdict.result is Result.BLOCKED for verdict in verdicts):
            return self._problem(problems.FOR_RESULT[Result.BLOCKED])
        if isinstance(heard, Answer) and self._is_whole_and_in_order():
            return Reply(heard, status)

        results = [self._result_at(p, verdicts) for p in range(len(self._split.values))]
        document = self._shape.merged(self._document, results)
        if isinstance(heard, Answer):
            return Reply(Answer(heard.status, heard.headers, exact_json.dumps(document)), status)
        answer = json_answer(self.policy.replay_status or 200, document)
        return Reply(self._as_replay(answer) if status is Status.REPLAYED else answer, status)

    def _request_with(self, positions: Sequence[int]) -> Request:
        values = [self._split.values[position] for position in positions]
        body = replaced(self._rest.body, self._shape.items, values)
        return self.call.request.with_body(exact_json.dumps(body))

    def _with_new_key(self, request: Request) -> Request:
        """The caller's key names its whole list. A provider that has seen that key would answer
        for the old list, or refuse, and so never send this part of it."""
        headers = CIMultiDict(request.headers)
        for source in (KEY_HEADER, *(self.policy.key if self.policy.provider_remembers else ())):
            if isinstance(source, Header) and source.name in headers:
                headers[source.name] = f"idempost-{os.urandom(16).hex()}"
        return replace(request, headers=headers)

    def _is_whole_and_in_order(self) -> bool:
        results = [*(self._results or {}).values()]
        listed = value_at(self._document, self._shape.results)
        return len(results) == len(self._split.values) and all(map(is_, results, listed))

    def _lined_up(self, carried: Sequence[int]) -> dict[int, Any] | None:
        if not isinstance(self.heard, Answer) or self.outcome.fate is Fate.UNKNOWN:
            return None
        self._document = self.heard.json()
        results = self._shape.lined_up(self._document, len(carried))
        if results is None:
            return None
        if self.outcome.fate is Fate.NOT_SENT:
            # A refusal may give its reasons item by item, and then those need their places too.
            # If it names only some items, only the operator can say that it holds for the rest.
            enough = all if self.heard.status in self.policy.not_sent else any
            if not enough(map(self._has_failed, results)):
                return None
        return dict(zip(carried, results, strict=True))

    def _has_failed(self, result: Any) -> bool:
        return self.preset.item_failed(self._shape, result)

    def _outcome_of(self, result: Any) -> Outcome:
        if self._has_failed(result):
            return Outcome(Fate.NOT_SENT)
        if self.outcome.fate is Fate.NOT_SENT and isinstance(self.heard, Answer):
            return Outcome(Fate.UNKNOWN, judging.for_keeping(self.heard), Reason.PROVIDER_ERROR)
        return Outcome(Fate.ACCEPTED, Answer(200, (), exact_json.dumps(result)))

    def _no_results(self, verdicts: Sequence[Verdict], status: Status) -> Reply:
        if self.outcome.reason is Reason.UNREADABLE_ANSWER:
            return self._problem(problems.unknown("its results do not line up with the items"))
        in_doubt = any(verdict.result is Result.IN_DOUBT for verdict in verdicts)
        return self._failure(Status.UNCERTAIN if in_doubt else status)

    def _result_at(self, position: int, verdicts: Sequence[Verdict]) -> Any:
        fate = self._split.fates[position]
        message = self.message.item(self._split.values[position])
        if isinstance(fate, Problem):
            return self.preset.item_error(fate, self._shape, message)
        result, record = verdicts[fate].result, verdicts[fate].record
        if record and result is Result.REPLAYED:
            receipt = Receipt(record.message_id or record.id, record.created_at, message)
            return record.answer.json() if record.answer else self.preset.item_stand_in(receipt)
        if problem := problems.FOR_RESULT.get(result):
            return self.preset.item_error(problem, self._shape, message)
        assert self._results is not None
        return self._results[_position(self.items[fate])]


def overall(statuses: Sequence[Status]) -> Status:
    return statuses[0] if len(set(statuses)) == 1 else Status.MIXED


def _position(item: Item) -> int:
    assert item.place is not None
    return item.place.position
