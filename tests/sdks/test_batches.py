"""One key and several recipients: everyone gets one message, however the job is run again."""

from collections import Counter

import pytest
from anymail.exceptions import AnymailAPIError

from tests.sdks.django_mail import message_for
from tests.sdks.jobs import EVERYONE, KEY
from tests.sdks.official import postmark_client, postmark_email
from tests.sdks.table import each_driver

ADA, GRACE, EDSGER = EVERYONE
AT = {"SubmittedAt": "2026-03-01T09:30:00Z"}


def batches(provider):
    return [[item["To"] for item in request.json] for request in provider.posts]


def accepted(to):
    return {"To": to, "MessageID": f"id-{to}", "ErrorCode": 0, "Message": "OK", **AT}


def send_batch(job, recipients):
    with postmark_client(job) as client:
        return client.outbound.send_batch([postmark_email(job, to) for to in recipients])


def merge(preset, job, recipients):
    message = message_for(preset, job, recipients)
    message.merge_data = {}
    return message


@each_driver(["postmark-batch"])
def test_a_postmark_batch_that_has_grown_reaches_only_the_newcomer(job, provider):
    ada, grace = send_batch(job, [ADA, GRACE])
    again = send_batch(job, [EDSGER, GRACE, ADA])
    assert again[1:] == [grace, ada]
    assert (again[0].to, again[0].success) == (EDSGER, True)
    assert batches(provider) == [[ADA, GRACE], [EDSGER]]


@each_driver(["postmark-batch"])
def test_postmarks_sdk_reads_a_held_item_beside_a_sent_one(job, api, provider):
    api.next_time(drop=True)
    with pytest.raises(Exception, match="may or may not have sent"):
        send_batch(job, [ADA])
    held, sent = send_batch(job, [ADA, GRACE])
    assert (held.to, held.error_code, sent.to, sent.error_code) == (ADA, 9503, GRACE, 0)
    assert "Do not change the key" in held.message
    assert batches(provider) == [[ADA], [GRACE]]


@each_driver(["anymail-postmark-merge"])
def test_a_merge_that_partly_failed_goes_again_only_to_whom_it_failed(job, api, provider):
    failed = {"ErrorCode": 405, "Message": "Not allowed to send"}
    api.next_time(body=[accepted(ADA), failed, accepted(EDSGER)])
    with pytest.raises(AnymailAPIError, match="Not allowed to send"):
        merge("postmark", job, EVERYONE).send()

    again = merge("postmark", job, EVERYONE)
    again.send()
    assert again.anymail_status.status == {"sent"}
    assert again.anymail_status.recipients[EDSGER].message_id == f"id-{EDSGER}"
    assert batches(provider) == [EVERYONE, [GRACE]]


@each_driver(["anymail-mailjet-merge"])
def test_a_mailjet_merge_with_merge_metadata_is_kept_per_recipient(job, provider):
    for recipients in ([ADA, GRACE], EVERYONE, EVERYONE):
        message = merge("mailjet", job, recipients)
        message.merge_metadata = {to: {"customer": to} for to in recipients}
        message.send()
        assert message.anymail_status.status == {"sent"}
    sent = Counter(m["To"][0]["Email"] for post in provider.posts for m in post.json["Messages"])
    assert sent == dict.fromkeys(EVERYONE, 1)


@each_driver(["anymail-mailgun-merge"])
def test_mailgun_merges_keyed_in_merge_metadata_are_told_apart(job, gateway, provider):
    """Anymail then sends the same placeholder as `v:idempotency_key` in every merge."""
    for key in (KEY, "invoice-1043", KEY):
        message = merge("mailgun", job, EVERYONE)
        message.merge_metadata = {to: {"idempotency_key": key} for to in EVERYONE}
        message.send()
    assert {record["key"] for record in gateway.records()} == {KEY, "invoice-1043"}
    assert len(provider.posts) == 2
