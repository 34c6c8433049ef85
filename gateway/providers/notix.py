"""Notix, whose API is useSend's with SMS added."""

from dataclasses import replace

from gateway.providers import usesend

PRESET = replace(
    usesend.PRESET,
    name="notix",
    upstream="https://app.usenotix.dev",
    routes={**usesend.PRESET.routes, "/api/v1/sms": {}},
)
