"""Writing down how a request's tasks ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gateway.ledger import transitions
from gateway.ledger.claims import Plan, Task
from gateway.ledger.send import Result, Verdict
from gateway.outcome import Fate, Outcome
from gateway.store.interface import Change, Decision, View
from gateway.store.record import Record, State


@dataclass(slots=True)
class Settled:
    records: dict[int, Record | None] = field(default_factory=dict)  # By task index.
    turned_uncertain: list[Record] = field(default_factory=list)


class Settlement:
    """A task with no outcome was not forwarded, so with none at all this withdraws a claim."""

    def __init__(
        self, plan: Plan, outcomes: Mapping[int, Outcome], found: Mapping[int, str]
    ) -> None:
        self._plan, self._outcomes, self._found = plan, outcomes, found
        self.claimed = {task.index: task.record for task in plan.tasks if task.record}

    def change(self) -> Change[Settled]:
        records = self.claimed.values()
        # By id, never by key: a slow owner must not touch the record that replaced its own.
        return Change([r.slot for r in records], self._decide, [r.id for r in records])

    def unconfirmed(self) -> Settled:
        """What the change will do, as far as this request can tell without the store."""
        records = self.claimed.values()
        return self._decide(View(records, max(r.created_at for r in records))).result

    def verdicts(self, settled: Settled) -> list[Verdict]:
        verdicts = self._plan.verdicts
        for task in self._plan.tasks:
            if task.record:
                record = settled.records.get(task.index)
                verdicts[task.index] = Verdict(self._result(task, record), record or task.record)
        return verdicts

    def _decide(self, view: View) -> Decision[Settled]:
        settled, token = Settled(), self._plan.token
        put: list[Record] = []
        delete: list[Record] = []
        for index, claimed in self.claimed.items():
            if (before := view.get(claimed.id)) is None:
                continue
            if outcome := self._outcomes.get(index):
                after = transitions.after_try(before, token, outcome, view.now)
            else:
                after = transitions.after_look_up(before, token, self._found.get(index), view.now)
            settled.records[index] = after
            if after is None:
                delete.append(before)
            elif after is not before:
                put.append(after)
                if after.state is State.UNCERTAIN and before.state is State.IN_FLIGHT:
                    settled.turned_uncertain.append(after)
        return Decision(settled, put, delete)

    def _result(self, task: Task, record: Record | None) -> Result:
        outcome = self._outcomes.get(task.index)
        if outcome is None:
            return Result.REPLAYED if record and record.state is State.SENT else Result.HELD
        if outcome.fate is Fate.ACCEPTED:
            return Result.SENT
        # A refusal speaks for its own try. While the record stands, some other try is in doubt.
        proven = outcome.fate is Fate.NOT_SENT and record is None
        return Result.NOT_SENT if proven else Result.IN_DOUBT
