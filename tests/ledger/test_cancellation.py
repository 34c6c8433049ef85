import asyncio

import pytest

from gateway.ledger.send import Result
from gateway.store.record import State
from tests.support.ledgers import ACCEPTED, Send


@pytest.mark.parametrize("phase", ["claim", "forward", "settle"])
async def test_a_caller_cancelled_in_any_phase_leaves_one_recorded_send(desk, phase):
    calls, writes, apply = [], iter(["claim", "settle"]), desk.store.apply

    async def provide(send):
        calls.append(send)
        if phase == "forward":
            caller.cancel()
        await asyncio.sleep(0)
        return ACCEPTED

    def apply_and_cancel(change):
        if next(writes) == phase:
            caller.cancel()
        return apply(change)

    desk.store.apply = apply_and_cancel
    caller = asyncio.create_task(desk.process(Send("invoice-7", provide)))
    with pytest.raises(asyncio.CancelledError):
        await caller
    await desk.ledger.idle()

    assert [record.state for record in await desk.records()] == [State.SENT]
    assert await desk.process(Send("invoice-7", provide)) is Result.REPLAYED
    assert len(calls) == 1
