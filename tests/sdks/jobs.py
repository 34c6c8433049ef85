"""What the drivers have in common. A driver sends one job through an SDK, and returns the id."""

from collections.abc import Callable
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from itertools import count

KEY = "invoice-1042"
METADATA = {"idempotency_key": KEY}
API_KEY = "key-4f9a0c27d1"
SENDER, SUBJECT, TO = "billing@example.com", "Your invoice", "ada@example.com"
EVERYONE = [TO, "grace@example.com", "edsger@example.com"]

_seconds = count(1_800_000_000)


@dataclass(frozen=True)
class Job:
    url: str
    text: str = "12,00 € is due."
    # For the SDKs that try again by themselves.
    retries: int = 0
    timeout: float = 60.0

    def mime(self):
        """With a new boundary, Date and Message-ID each time, as when a job runs again."""
        message = EmailMessage()
        message["From"], message["To"], message["Subject"] = SENDER, TO, SUBJECT
        message["Date"] = formatdate(next(_seconds))
        message["Message-ID"] = make_msgid(domain="example.com")
        message.set_content(self.text)
        message.add_attachment(b"%PDF", "application", "pdf", filename="invoice.pdf")
        return message.as_bytes()


@dataclass(frozen=True)
class Driver:
    name: str
    preset: str
    send: Callable[[Job], str]
    to: tuple[str, ...] = (TO,)
    # Each item has a record, so only the answer's body can tell which were accepted.
    split: bool = False


class SendFailedError(Exception):
    """What a driver raises where its SDK returns a failure, or leaves the text out of `str`."""


def first_of_all(ids):
    """The first id of a batch, which must have one for everyone."""
    assert len(ids) == len(EVERYONE)
    assert all(ids)
    return ids[0]
