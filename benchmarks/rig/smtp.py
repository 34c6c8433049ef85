"""What stands between senders and a relay in the SMTP runs: the gateway, or Postfix."""

import json
import re
from collections.abc import Mapping
from email.utils import formatdate, make_msgid
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.rig import mail
from benchmarks.rig.errors import require
from benchmarks.rig.gateways import Gateway
from benchmarks.rig.processes import CLONE
from tests.support import postfix
from tests.support.mailing import letter


class SmtpGateway(Gateway):
    """Its `url` is that of its SMTP port."""

    def __init__(
        self,
        folder: Path,
        relay_port: int,
        store: str | Path | None = None,
        smtp: Mapping[str, object] | None = None,
        **settings: object,
    ) -> None:
        """`settings` are the provider's, and `smtp` has more for its section of that name."""
        addresses = {"listen": "127.0.0.1:0", "upstream": f"smtp://127.0.0.1:{relay_port}"}
        settings["smtp"] = {**addresses, **(smtp or {})}
        super().__init__(folder, None, store, None, CLONE, **settings)

    def wait_until_ready(self) -> re.Match[str]:
        found = super().wait_until_ready()
        self.url = json.loads(self._wait_for(r'.*"event": ?"smtp".*\n')[0])["url"]
        self.port = port_of(self.url)
        return found


def postfix_before(relay_port: int) -> postfix.Postfix:
    require(postfix.CAN_RUN, f"this {postfix.NEEDS}")
    return postfix.Postfix(relay_port)


def port_of(url: str) -> int:
    port = urlsplit(url).port
    assert port is not None
    return port


def message(name: str, key: str | None) -> bytes:
    """One run of the job that sends this email. Each has a new Date and Message-ID."""
    email = mail.email(name)
    renewed = {"Date": formatdate(), "Message_ID": make_msgid(domain="example.com")}
    text = str(email["text"]).replace(". ", ".\r\n")
    return bytes(letter(key, text, To=email["to"], **renewed))
