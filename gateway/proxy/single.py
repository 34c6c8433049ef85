"""A request that is one send, under one key."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from multidict import CIMultiDict

from gateway.ledger.send import Item, Result, Try, Verdict
from gateway.message.answer import Answer
from gateway.message.request import Message, Request
from gateway.message.sources import Header, Source
from gateway.outcome import Status
from gateway.providers.preset import Receipt
from gateway.proxy import problems
from gateway.proxy.call import Call, Reply
from gateway.proxy.sends import STATUS_OF, Caller, ProviderSend
from gateway.store.record import Record


class SingleSend(ProviderSend):
    def __init__(
        self,
        call: Call,
        message: Message,
        caller: Caller,
        took: Callable[[float], None],
        item: Item,
        key_source: Source | None,
    ) -> None:
        super().__init__(call, message, caller, took)
        self.items = (item,)
        self._key_source = key_source

    def message_of(self, item: Item) -> Message:
        return self.message

    def request_for(self, item: Item) -> Request:
        request = self.call.request
        return (
            request if self.message.text is request.body else request.with_body(self.message.text)
        )

    def memory(self, item: Item) -> str | None:
        source = self.preset.remembered_key or self._key_source
        if source is None:
            return None
        if isinstance(source, Header):
            # As sent, quotes and all. None at all stands for the one that `forward` adds.
            return self._memory_of(source, self.message.headers.getall(source.name, []))
        key = source.read(self.message)
        return None if key is None else self._memory_of(source, key)

    async def forward(self, items: Sequence[Item], record_id: str, deadline: float) -> Try:
        request, read = self.call.request, self.preset.remembered_key
        if self.policy.provider_remembers and isinstance(read, Header):
            headers = CIMultiDict(request.headers)
            headers.setdefault(read.name, f"idempost-{record_id}")
            request = replace(request, headers=headers)
        return await self._ask(request, deadline)

    def reply(self, verdicts: Sequence[Verdict]) -> Reply:
        result, record = verdicts[0].result, verdicts[0].record
        if record and result is Result.REPLAYED:
            answer = record.answer or self._stand_in(record)
            return Reply(self._as_replay(answer), Status.REPLAYED)
        if record and result is Result.SENT:
            if self.outcome.answer and isinstance(self.heard, Answer):
                return Reply(self.heard, Status.SENT)
            return Reply(self._stand_in(record), Status.SENT)
        if problem := problems.FOR_RESULT.get(result):
            return self._problem(problem)
        return self._failure(STATUS_OF[result])

    def _stand_in(self, record: Record) -> Answer:
        receipt = Receipt(record.message_id or record.id, record.created_at, self.message)
        return self.preset.stand_in(receipt)
