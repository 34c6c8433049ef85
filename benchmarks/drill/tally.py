"""What became of each email, by the provider's own count."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Tally:
    """Each field but `kills` lists emails."""

    kills: int
    delivered: list[str]
    sent_twice: list[str]
    # The provider has no message, and either its sender saw a success or no operator is told.
    swallowed: list[str]
    # The provider confirmed nothing, or the store does not say `sent`; yet it is not held.
    unlisted: list[str]
    held: list[str]


def count(
    emails: Sequence[str],
    *,
    delivered: Counter[str],
    confirmed: set[str],
    succeeded: set[str],
    states: Mapping[str, str],
    kills: int,
) -> Tally:
    """The provider `confirmed`, the senders `succeeded`, and the admin API lists `states`."""
    held = {email for email in emails if states.get(email) == "uncertain"}
    settled = {email for email in confirmed if states.get(email) == "sent"}
    return Tally(
        kills=kills,
        delivered=[email for email in emails if delivered[email]],
        sent_twice=[email for email in emails if delivered[email] > 1],
        swallowed=[e for e in emails if not delivered[e] and (e in succeeded or e not in held)],
        unlisted=[email for email in emails if email not in held and email not in settled],
        held=sorted(held),
    )
