"""Drivers for boto3: SES v1 and v2."""

import json

import boto3
from botocore.config import Config

from tests.sdks.jobs import EVERYONE, KEY, SENDER, SUBJECT, TO, Driver, first_of_all
from tests.support import aws

TAGS = [{"Name": "kind", "Value": "invoice"}, {"Name": "idempotency_key", "Value": KEY}]
DESTINATION = {"ToAddresses": [TO]}
DESTINATIONS = [{"Destination": {"ToAddresses": [to]}} for to in EVERYONE]


def client_params(job):
    retries = {"mode": "standard", "total_max_attempts": job.retries + 1}
    return {
        "endpoint_url": job.url,
        "region_name": aws.REGION,
        "aws_access_key_id": aws.CALLER,
        "aws_secret_access_key": aws.SECRET,
        "config": Config(read_timeout=job.timeout, retries=retries),
    }


def client(version, job):
    return boto3.client(version, **client_params(job))


def content(job):
    return {"Subject": {"Data": SUBJECT}, "Body": {"Text": {"Data": job.text}}}


def _v1(job):
    return client("ses", job).send_email(
        Source=SENDER, Destination=DESTINATION, Message=content(job), Tags=TAGS
    )["MessageId"]


def _v1_raw(job):
    return client("ses", job).send_raw_email(RawMessage={"Data": job.mime()}, Tags=TAGS)[
        "MessageId"
    ]


def _v1_template(job):
    return client("ses", job).send_templated_email(
        Source=SENDER,
        Destination=DESTINATION,
        Template="invoice",
        TemplateData=json.dumps({"text": job.text}),
        Tags=TAGS,
    )["MessageId"]


def _v1_bulk(job):
    answer = client("ses", job).send_bulk_templated_email(
        Source=SENDER,
        Destinations=DESTINATIONS,
        Template="invoice",
        DefaultTemplateData=json.dumps({"text": job.text}),
        DefaultTags=TAGS,
    )
    return first_of_all([result["MessageId"] for result in answer["Status"]])


def v2(job, tags=TAGS):
    return client("sesv2", job).send_email(
        FromEmailAddress=SENDER,
        Destination=DESTINATION,
        Content={"Simple": content(job)},
        EmailTags=tags,
    )["MessageId"]


def _v2_raw(job):
    answer = client("sesv2", job).send_email(Content={"Raw": {"Data": job.mime()}}, EmailTags=TAGS)
    return answer["MessageId"]


def _v2_bulk(job):
    template = {"TemplateName": "invoice", "TemplateData": json.dumps({"text": job.text})}
    answer = client("sesv2", job).send_bulk_email(
        FromEmailAddress=SENDER,
        BulkEmailEntries=DESTINATIONS,
        DefaultContent={"Template": template},
        DefaultEmailTags=TAGS,
    )
    return first_of_all([result["MessageId"] for result in answer["BulkEmailEntryResults"]])


DRIVERS = [
    Driver("ses-v1", "ses", _v1),
    Driver("ses-v1-raw", "ses", _v1_raw),
    Driver("ses-v1-template", "ses", _v1_template),
    Driver("ses-v1-bulk", "ses", _v1_bulk, tuple(EVERYONE)),
    Driver("ses-v2", "ses", v2),
    Driver("ses-v2-raw", "ses", _v2_raw),
    Driver("ses-v2-bulk", "ses", _v2_bulk, tuple(EVERYONE)),
]
