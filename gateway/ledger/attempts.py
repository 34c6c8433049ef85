"""The work between a claim and its settlement: looking up, forwarding, trying again."""

import asyncio
import random
from collections.abc import Sequence
from contextlib import suppress

from gateway.ledger.claims import Task
from gateway.ledger.send import Send, Try
from gateway.outcome import Fate, Outcome

_CLOCK_SKEW = 5.0
_LONGEST_LOOK_UP = 10.0
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 8.0


async def look_up(send: Send, tasks: Sequence[Task], deadline: float) -> dict[int, str]:
    """The provider's message id for each task, by index, whose message it has."""
    now = asyncio.get_running_loop().time()
    # A slow search must leave the rest of a batch its time to be sent.
    deadline = now + min(_LONGEST_LOOK_UP, (deadline - now) / 2)
    found = {}
    for task in tasks:
        if task.record:
            # An older hit is from an earlier use of the key.
            earliest = task.record.created_at - _CLOCK_SKEW
            for sighting in await send.look_up(task.item, deadline):
                if sighting.received_at >= earliest:
                    found[task.index] = sighting.message_id
    return found


async def forward(
    send: Send, tasks: Sequence[Task], deadline: float, stop: asyncio.Event
) -> Sequence[Outcome]:
    """One outcome for each task, over all the tries that `retries` allows."""
    items = [task.item for task in tasks]
    record_id = tasks[0].record.id if tasks[0].record else ""
    latest = await send.forward(items, record_id, deadline)
    outcomes = latest.outcomes
    for count in range(send.policy.retries if send.policy.mode == "enforce" else 0):
        if not _safe_to_repeat(tasks, latest):
            break
        backoff = min(_FIRST_BACKOFF * 2**count, _LONGEST_BACKOFF) * random.uniform(0.5, 1)
        pause = max(backoff, latest.retry_after)
        # A try with no time to finish would turn a clean refusal into a doubt.
        needed = pause + min(1.0, send.policy.timeout / 4)
        if asyncio.get_running_loop().time() + needed > deadline:
            break
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), pause)
            break
        latest = await send.forward(items, record_id, deadline)
        outcomes = [*map(_combined, outcomes, latest.outcomes)]
    return outcomes


def _safe_to_repeat(tasks: Sequence[Task], latest: Try) -> bool:
    if any(task.record is None for task in tasks):
        return False
    return latest.transient or (
        all(task.remembered for task in tasks)
        and all(outcome.fate is Fate.UNKNOWN for outcome in latest.outcomes)
    )


def _combined(earlier: Outcome, later: Outcome) -> Outcome:
    """Only an acceptance ends a doubt. Of two doubts, the one that tells more is kept."""
    if earlier.fate is not Fate.UNKNOWN or later.fate is Fate.ACCEPTED:
        return later
    return max(earlier, later, key=_telling) if later.fate is Fate.UNKNOWN else earlier


def _telling(outcome: Outcome) -> tuple[bool, bool]:
    return bool(outcome.progress and outcome.progress.confirmed), outcome.answer is not None
