"""Drivers for the providers' own SDKs, as docs/providers/ says to call them."""

import json
from functools import partial

import brevo
import mailchimp_transactional
import mailersend
import mailgun.client
import mailgun.config
import mailjet_rest
import notix
import postmark.sync
import python_http_client
import resend
import senddart
import sendgrid
import sparkpost
import usesend
from mailchimp_transactional.api_client import ApiClientError
from sendgrid.helpers.mail import CustomArg, Mail

from tests.sdks.jobs import (
    API_KEY,
    EVERYONE,
    KEY,
    METADATA,
    SENDER,
    SUBJECT,
    TO,
    Driver,
    SendFailedError,
    first_of_all,
)

ALL = tuple(EVERYONE)
PHONE = "+15555550100"
OPTIONS = {"idempotency_key": KEY}


def _email(job, to=TO):
    return {"from": SENDER, "to": [to], "subject": SUBJECT, "text": job.text}


def _emails(job):
    return [_email(job, to) for to in EVERYONE]


def _usesend(client, job):
    return client(API_KEY, url=job.url).emails.send(_email(job), OPTIONS)[0]["emailId"]


def _usesend_batch(client, job):
    answer, _ = client(API_KEY, url=job.url).emails.batch(_emails(job), OPTIONS)
    return first_of_all([result["emailId"] for result in answer["data"]])


def _notix_sms(job):
    return notix.Notix(API_KEY, url=job.url).sms.send({"to": PHONE, "text": job.text}, KEY)[0]["id"]


def _resend(job):
    resend.api_key, resend.api_url = API_KEY, job.url
    return resend


def _senddart(job):
    senddart.api_key, senddart.base_url = API_KEY, f"{job.url}/api"
    senddart.max_retries = job.retries
    return senddart


def _single(sdk, job):
    return sdk(job).Emails.send(_email(job), OPTIONS)["id"]


def _batch(sdk, job):
    return first_of_all([sent["id"] for sent in sdk(job).Batch.send(_emails(job), OPTIONS)["data"]])


def _sendgrid(job):
    mail = Mail(SENDER, TO, SUBJECT, job.text)
    mail.custom_arg = CustomArg("idempotency_key", KEY)
    try:
        return sendgrid.SendGridAPIClient(API_KEY, host=job.url).send(mail).headers["X-Message-Id"]
    except python_http_client.HTTPError as error:
        raise SendFailedError(error.to_dict["errors"][0]["message"]) from error


def postmark_client(job):
    return postmark.sync.ServerClient(API_KEY, job.retries, job.timeout, base_url=job.url)


def postmark_email(job, to=TO):
    content = {"subject": SUBJECT, "text_body": job.text}
    return {"sender": SENDER, "to": to, "metadata": METADATA, **content}


def _postmark_template(job, to=TO):
    template = {"template_alias": "invoice", "template_model": {"text": job.text}}
    return {"sender": SENDER, "to": to, "metadata": METADATA, **template}


def _postmark(method, email, job):
    with postmark_client(job) as client:
        return getattr(client.outbound, method)(email(job)).message_id


def _postmark_batch(method, email, job):
    with postmark_client(job) as client:
        results = getattr(client.outbound, method)([email(job, to) for to in EVERYONE])
    if failures := [result.message for result in results if not result.success]:
        raise SendFailedError(*failures)
    return first_of_all([result.message_id for result in results])


def _postmark_bulk(job):
    email = postmark_email(job) | {"messages": [{"to": to} for to in EVERYONE]}
    del email["to"]
    with postmark_client(job) as client:
        return client.outbound.send_bulk(email).id


def _mailgun(job, endpoint="messages", data=None, files=None):
    retries = mailgun.config.RetryPolicy(job.retries, base_delay=0.1)
    data = (data or _email(job)) | {"v:idempotency_key": KEY}
    with mailgun.client.Client(("api", API_KEY), api_url=job.url, retry_policy=retries) as client:
        answer = getattr(client, endpoint).create(
            domain="example.com", data=data, files=files, timeout=job.timeout
        )
    if not answer.ok:
        raise SendFailedError(answer.json()["message"])
    return answer.json()["id"]


def _mailgun_attachment(job):
    return _mailgun(job, files=[("attachment", ("invoice.pdf", b"%PDF"))])


def _mailgun_mime(job):
    return _mailgun(job, "mimemessage", {"to": TO}, {"message": ("message.eml", job.mime())})


def _brevo(job):
    client = brevo.Brevo(api_key=API_KEY, base_url=f"{job.url}/v3", max_retries=job.retries)
    return client.transactional_emails.send_transac_email(
        sender={"email": SENDER},
        to=[{"email": TO}],
        subject=SUBJECT,
        text_content=job.text,
        request_options={"additional_headers": {"Idempotency-Key": KEY}},
    ).message_id


def _mailjet_call(job, version, data):
    options = {"version": version, "api_url": job.url, "timeout": job.timeout}
    with mailjet_rest.Client(("public", API_KEY), **options) as client:
        try:
            return client.send.create(data).json()
        except mailjet_rest.client.ApiError as error:  # It calls any 409 a network error.
            raise SendFailedError(error.__cause__.response.json()["ErrorMessage"]) from error


def _mailjet(job):
    message = {"From": {"Email": SENDER}, "To": [{"Email": TO}], "Subject": SUBJECT}
    message |= {"TextPart": job.text, "EventPayload": json.dumps(METADATA)}
    (result,) = _mailjet_call(job, "v3.1", {"Messages": [message]})["Messages"]
    if result["Status"] != "success":
        raise SendFailedError(result["Errors"][0]["ErrorMessage"])
    return str(result["To"][0]["MessageID"])


def _mailjet_v3(job):
    message = {"FromEmail": SENDER, "Recipients": [{"Email": TO}], "Subject": SUBJECT}
    message |= {"Text-part": job.text, "Mj-EventPayLoad": json.dumps(METADATA)}
    return str(_mailjet_call(job, "v3", message)["Sent"][0]["MessageID"])


def _sparkpost(job):
    return sparkpost.Transmissions(f"{job.url}/api/v1", API_KEY).send(
        from_email=SENDER, recipients=[TO], subject=SUBJECT, text=job.text, metadata=METADATA
    )["id"]


def _mandrill(job):
    client = mailchimp_transactional.Client(API_KEY)
    client.api_client.host = f"{job.url}/api/1.3"
    message = {"from_email": SENDER, "to": [{"email": TO}], "subject": SUBJECT, "text": job.text}
    try:
        return client.messages.send({"message": message | {"metadata": METADATA}})[0]["_id"]
    except ApiClientError as error:
        raise SendFailedError(error.text["message"]) from error


def _mailersend_emails(job):
    options = {"timeout": job.timeout, "max_retries": job.retries}
    return mailersend.MailerSendClient(API_KEY, f"{job.url}/v1", **options).emails


def _mailersend_email(job, to=TO):
    builder = mailersend.EmailBuilder().from_email(SENDER).to(to).subject(SUBJECT)
    return builder.text(job.text).tag(f"idem:{KEY}").build()


def _mailersend(job):
    return _mailersend_emails(job).send(_mailersend_email(job))["id"]


def _mailersend_bulk(job):
    emails = [_mailersend_email(job, to) for to in EVERYONE]
    return _mailersend_emails(job).send_bulk(emails)["bulk_email_id"]


DRIVERS = [
    Driver("brevo", "brevo", _brevo),
    Driver("mailersend", "mailersend", _mailersend),
    Driver("mailersend-bulk", "mailersend", _mailersend_bulk, ALL),
    Driver("mailgun", "mailgun", _mailgun),
    Driver("mailgun-attachment", "mailgun", _mailgun_attachment),
    Driver("mailgun-mime", "mailgun", _mailgun_mime),
    Driver("mailjet", "mailjet", _mailjet, split=True),
    Driver("mailjet-v3", "mailjet", _mailjet_v3),
    Driver("mandrill", "mandrill", _mandrill),
    Driver("notix", "notix", partial(_usesend, notix.Notix)),
    Driver("notix-batch", "notix", partial(_usesend_batch, notix.Notix), ALL),
    Driver("notix-sms", "notix", _notix_sms, (PHONE,)),
    Driver("postmark", "postmark", partial(_postmark, "send", postmark_email)),
    Driver(
        "postmark-template",
        "postmark",
        partial(_postmark, "send_with_template", _postmark_template),
    ),
    Driver(
        "postmark-batch",
        "postmark",
        partial(_postmark_batch, "send_batch", postmark_email),
        ALL,
        split=True,
    ),
    Driver(
        "postmark-template-batch",
        "postmark",
        partial(_postmark_batch, "send_batch_with_template", _postmark_template),
        ALL,
        split=True,
    ),
    Driver("postmark-bulk", "postmark", _postmark_bulk, ALL),
    Driver("resend", "resend", partial(_single, _resend)),
    Driver("resend-batch", "resend", partial(_batch, _resend), ALL),
    Driver("senddart", "senddart", partial(_single, _senddart)),
    Driver("senddart-batch", "senddart", partial(_batch, _senddart), ALL),
    Driver("sendgrid", "sendgrid", _sendgrid),
    Driver("sparkpost", "sparkpost", _sparkpost),
    Driver("usesend", "usesend", partial(_usesend, usesend.UseSend)),
    Driver("usesend-batch", "usesend", partial(_usesend_batch, usesend.UseSend), ALL),
]
