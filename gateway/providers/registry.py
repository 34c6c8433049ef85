"""Every preset, by name."""

from gateway.providers import (
    brevo,
    emaildigit,
    mailersend,
    mailgun,
    mailjet,
    mandrill,
    notideus,
    notix,
    postmark,
    resend,
    senddart,
    sendgrid,
    ses,
    sparkpost,
    usesend,
)
from gateway.providers.preset import Preset

GENERIC = Preset("generic")

PRESETS = {
    preset.name: preset
    for preset in (
        GENERIC,
        brevo.PRESET,
        emaildigit.PRESET,
        mailersend.PRESET,
        mailgun.PRESET,
        mailjet.PRESET,
        mandrill.PRESET,
        notideus.PRESET,
        notix.PRESET,
        postmark.PRESET,
        resend.PRESET,
        senddart.PRESET,
        sendgrid.PRESET,
        ses.PRESET,
        sparkpost.PRESET,
        usesend.PRESET,
    )
}
