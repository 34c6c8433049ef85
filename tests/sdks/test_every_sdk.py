"""What holds for every SDK and every way of sending, through a gateway with only its preset."""

from dataclasses import replace

import pytest

from tests.sdks.fakes import FIRST_ID
from tests.sdks.jobs import KEY
from tests.sdks.table import DRIVERS, each_driver


@each_driver()
def test_a_job_that_runs_twice_sends_once_and_sees_the_same_id(driver, job, provider):
    assert [driver.send(job), driver.send(job)] == [FIRST_ID, FIRST_ID]
    assert len(provider.received) == 1


@each_driver()
def test_a_changed_message_fails_with_the_gateways_words(driver, job, provider):
    driver.send(job)
    with pytest.raises(Exception, match="already used with a different payload"):
        driver.send(replace(job, text="13,00 € is due."))
    assert len(provider.received) == 1


@each_driver([name for name, driver in DRIVERS.items() if not driver.split])
def test_an_acceptance_that_is_cut_short_is_still_a_success(driver, job, api, provider):
    api.next_time(cut=True)
    first = driver.send(job)
    assert first
    assert driver.send(job) == first
    assert len(provider.received) == 1


@each_driver()
def test_after_an_operator_says_sent_the_job_succeeds_with_that_id(
    driver, job, api, gateway, provider
):
    api.next_time(drop=True)
    with pytest.raises(Exception, match=r"may or may not have sent|too many 502"):
        driver.send(job)

    held = gateway.records(state="uncertain")
    assert {record["key"] for record in held} == {KEY}
    assert sorted(to for record in held for to in record["to"]) == sorted(driver.to)
    for record in held:
        assert gateway.resolve(record, "sent", message_id="4711").status == 200

    assert driver.send(job) == "4711"
    assert len(provider.received) == 1
