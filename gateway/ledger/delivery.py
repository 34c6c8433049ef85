"""Carrying out a claim: looking up, forwarding, trying again, and writing down what that proved."""

import asyncio
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any

from gateway.ledger import succession, transitions
from gateway.ledger.claims import Claim, Errand, status_of
from gateway.ledger.send import H, Parcel, Send, Try, UnsentFaultError, Verdict
from gateway.outcome import Outcome, Reason, Status
from gateway.policy import LedgerPolicy
from gateway.store.interface import Change, Decision, View, change_of
from gateway.store.record import Kept, Record, State

_CLOCK_SKEW = 5.0
_SETTLED_AT_ONCE = 1000
_LONGEST_LOOK_UP = 10.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 8.0
_record_of = attrgetter("record")


async def look_up(send: Send[Any], errands: Sequence[Errand], deadline: float) -> dict[int, str]:
    """Searches the provider. Gives its message id for each errand, by index, that it has."""
    now = asyncio.get_running_loop().time()
    # A slow search must leave the rest of a batch its time to be sent.
    deadline = now + min(_LONGEST_LOOK_UP, (deadline - now) / 2)
    found = {}
    for errand in errands:
        if errand.record:
            # An older hit is from an earlier use of the key.
            earliest = errand.record.created_at - _CLOCK_SKEW
            for hit in await send.look_up(errand.item, deadline):
                if hit.received_at >= earliest:
                    found[errand.index] = hit.message_id
    return found


async def forward(
    send: Send[H], errands: Sequence[Errand], deadline: float, stop: asyncio.Event
) -> Try[H]:
    """Calls the provider as often as `retries` allows. The outcomes speak for all the tries."""
    parcels = [Parcel(errand.item, errand.record and errand.record.id) for errand in errands]
    latest = await _try(send, parcels, deadline)
    if not send.policy.retries:
        return latest
    outcomes = latest.outcomes
    for count in range(send.policy.retries):
        if not _safe_to_repeat(send.policy, errands, latest):
            break
        backoff = min(_FIRST_BACKOFF * 2**count, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
        pause = max(backoff, latest.outcomes[0].retry_after)
        # A try with no time to finish would turn a clean refusal into a doubt.
        needed = pause + max(send.time_needed(), min(1.0, send.policy.timeout / 4))
        if asyncio.get_running_loop().time() + needed > deadline:
            break
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), pause)
            break
        latest = await _try(send, parcels, deadline)
        outcomes = [*map(partial(_combined, send.policy), outcomes, latest.outcomes)]
    return replace(latest, outcomes=outcomes)


async def _try(send: Send[H], parcels: Sequence[Parcel], deadline: float) -> Try[H]:
    try:
        return await send.forward(parcels, deadline)
    except UnsentFaultError as error:
        return Try([Outcome(Status.NOT_SENT)] * len(parcels), None, fault=error.__cause__)
    except Exception as error:
        doubt = Outcome(Status.UNCERTAIN, reason=Reason.INTERRUPTED)
        return Try([doubt] * len(parcels), None, fault=error)


def is_recoverable(policy: LedgerPolicy, errand: Errand, outcome: Outcome) -> bool:
    """Whether the provider's memory would make another try safe after this doubt."""
    return errand.remembered and outcome.reason not in policy.forgets_after


def _safe_to_repeat(policy: LedgerPolicy, errands: Sequence[Errand], latest: Try[Any]) -> bool:
    if latest.fault or any(errand.record is None for errand in errands):
        return False
    return latest.transient or all(
        outcome.status is Status.UNCERTAIN and is_recoverable(policy, errand, outcome)
        for errand, outcome in zip(errands, latest.outcomes, strict=True)
    )


def _combined(policy: LedgerPolicy, earlier: Outcome, later: Outcome) -> Outcome:
    """Only an acceptance ends a doubt. Of two doubts, the one that tells more is kept."""
    if earlier.status is not Status.UNCERTAIN or later.status is Status.SENT:
        return later
    if later.status is Status.NOT_SENT:
        return earlier
    return later if later.reason in policy.forgets_after else max(earlier, later, key=_telling)


def _telling(outcome: Outcome) -> tuple[bool, bool]:
    return bool(outcome.progress and outcome.progress.confirmed), outcome.answer is not None


Records = dict[int, Record | None]  # By the errand's index.


@dataclass(slots=True)
class Settled:
    """The records as a settlement left them."""

    records: Records = field(default_factory=dict)
    turned: list[Record] = field(default_factory=list)  # Uncertain or failed.
    late: list[tuple[Record, Outcome]] = field(default_factory=list)  # Accepted once released.
    cleared: list[Record] = field(default_factory=list)  # Whose doubt has ended.


@dataclass(slots=True)
class Settlement:
    """How a claim's errands ended, by index. With no outcome at all, it withdraws the claim."""

    claim: Claim
    to_operator: bool = False
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    found: Mapping[int, str] = field(default_factory=dict)
    requests: Mapping[int, Kept | None] = field(default_factory=dict)  # To keep while in doubt.
    blobs: dict[str, bytes] = field(default_factory=dict)

    def changes(self) -> list[Change[Settled]]:
        """One for each commit. A large batch takes several, to let other sends in between."""
        errands, changes = [*filter(_record_of, self.claim.errands)], []
        while step := errands[:_SETTLED_AT_ONCE]:
            del errands[:_SETTLED_AT_ONCE]
            # By id, never by key: a slow owner must not touch the record that replaced its own.
            decide = partial(self._decide, step)
            changes.append(change_of(map(_record_of, step), decide, self.blobs))
        return changes

    def unconfirmed(self) -> Records:
        """What the change will do, as far as this request can tell without the store."""
        records = self.claim.leased.values()
        view = View(records, max(record.created_at for record in records))
        return self._decide(self.claim.errands, view).result.records

    def verdicts(self, records: Records) -> list[Verdict]:
        verdicts = self.claim.verdicts
        for errand in self.claim.errands:
            if errand.record:
                record, outcome = records.get(errand.index), self.outcomes.get(errand.index)
                status = _status(record, outcome, self.to_operator)
                verdicts[errand.index] = Verdict(
                    status, record or errand.record, bool(outcome), errand.would, outcome
                )
        return verdicts

    def _decide(self, errands: Sequence[Errand], view: View) -> Decision[Settled]:
        settled, token = Settled(), self.claim.token
        put: list[Record] = []
        delete: list[Record] = []
        for errand in errands:
            index, before = errand.index, errand.record and view.get(errand.record.id)
            if before is None or before.state is State.NOT_SENT:
                continue
            if outcome := self.outcomes.get(index):
                after = transitions.after_try(before, token, outcome, view.now)
            else:
                after = transitions.after_look_up(before, token, self.found.get(index), view.now)
            if after and after is not before:
                unsent = outcome is None or outcome.status is Status.NOT_SENT
                if errand.in_spite_of_doubt and unsent:
                    after = transitions.counting_resends(after, -1)
                if self.requests:
                    after = transitions.keeping(after, self.requests.get(index))
                if before.state is State.UNCERTAIN and after.state is State.SENT:
                    after = transitions.settled_by(after, after.settled_by or errand.means)
                    settled.cleared += [after] if after.settled_by else []
            settled.records[index] = after
            accepted = outcome and outcome.status is Status.SENT
            if outcome and accepted and after and (after.debt or after.borrowed):
                settled.late.append((after, outcome))
            if after is before:
                continue
            if before.earlier:
                put += succession.consequences(view, before, after)
            if after is None:
                if listed := outcome and transitions.not_sent(before, outcome, view.now):
                    put.append(listed)
                else:
                    delete.append(before)
                continue
            put.append(after)
            if after.state is not before.state and after.state in (State.UNCERTAIN, State.FAILED):
                settled.turned.append(after)
        return Decision(settled, put, delete)


def _status(record: Record | None, outcome: Outcome | None, to_operator: bool) -> Status:
    """What the caller is told of an errand, given the record that it has left behind."""
    if outcome and (record is None or outcome.status is Status.SENT):
        return outcome.status
    # A refusal speaks for its own try. While the record stands, some other try is in doubt.
    status = status_of(record, to_operator=to_operator) if record else Status.UNCERTAIN
    return Status.UNCERTAIN if status is Status.IN_FLIGHT else status
