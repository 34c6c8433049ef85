"""Making a `Send` of a kept message: for the outbox, or for an operator's resend."""

import json
from collections.abc import Sequence

from multidict import CIMultiDict

from gateway.config.routes import Route
from gateway.dispatch.destinations import Destination
from gateway.dispatch.problems import NotConfiguredError, RefusedError, WrongTeamError
from gateway.dispatch.smtp.identity import readable
from gateway.dispatch.smtp.send import Mail, SmtpSend
from gateway.dispatch.teams import Teams
from gateway.ledger.send import Item, Whose
from gateway.message.mail import Login, Sender
from gateway.message.request import Request
from gateway.message.summary import Summary
from gateway.policy import SMTP
from gateway.store.record import Record, slot_of


def due_send(
    _teams: Teams, to: Destination, route: Route, records: Sequence[Record], pieces: Sequence[bytes]
) -> SmtpSend:
    mail, upstream = _unpacked(pieces)
    if not _is_relay(to, upstream):
        raise NotConfiguredError("It was for another relay, which is no longer configured")
    team = records[0].team
    return _send(to, route, Whose(team, team), mail, [*map(Item.of, records)])


def resend_of(
    teams: Teams,
    to: Destination,
    route: Route,
    record: Record,
    pieces: Sequence[bytes],
    secret: str,
) -> SmtpSend:
    """`secret` is `user:password`, or empty for the login that was kept, or for none."""
    mail, upstream = _unpacked(pieces)
    if secret:
        user, colon, password = secret.partition(":")
        if not colon:
            raise NotConfiguredError("This message came by SMTP, so give user:password")
        mail.login = Login(user, password)
    elif mail.login and not _is_relay(to, upstream):
        raise NotConfiguredError("Its login was given for another relay, and goes nowhere else")

    whose = Whose(record.team, record.team)
    if upstream is None:  # The outbox's own keep their team, whatever the login.
        try:
            whose = teams.logged_in(to.provider, mail.login)
        except RefusedError:
            raise WrongTeamError from None
        names = (whose.team, *whose.others)
        if {slot_of(team, record.key) for team in names}.isdisjoint(record.slots):
            raise WrongTeamError
    by_content = record.window_ends is not None
    summary = Summary(record.to, record.subject, record.names)
    item = Item(
        record.key, record.fingerprint, record.part, by_content, record.batch, summary=summary
    )
    return _send(to, route, whose, mail, [item])


def sealed_secret(to: Destination, pieces: Sequence[bytes]) -> str | None:
    mail, upstream = _unpacked(pieces)
    if to.smtp and _is_relay(to, upstream) and (login := mail.login or to.smtp.login):
        return to.provider.preset.relay.api_secret(login)
    return None


def recipients_in(pieces: Sequence[bytes]) -> Sequence[str]:
    return _unpacked(pieces)[0].recipients


def for_showing(pieces: Sequence[bytes]) -> Request:
    mail, _ = _unpacked(pieces)
    envelope = {"MAIL FROM": mail.sender.address, "RCPT TO": ", ".join(mail.recipients)}
    return Request("SMTP", SMTP, "", CIMultiDict(envelope), mail.raw)


def _send(to: Destination, route: Route, whose: Whose, mail: Mail, items: list[Item]) -> SmtpSend:
    route = route.chosen(whose.team, readable(mail.raw, route))
    route = route.enforced() if route.policy.mode == "observe" else route
    return SmtpSend(to, route.policy, whose, mail, items, stored=True)


def _is_relay(to: Destination, upstream: str | None) -> bool:
    return bool(to.smtp and to.smtp.upstream == upstream)


def _unpacked(pieces: Sequence[bytes]) -> tuple[Mail, str | None]:
    """Undoes `SmtpSend.pieces`. Also gives the relay that the outbox kept it for, if it did."""
    line, _, raw = pieces[0].partition(b"\n")
    head = json.loads(line)
    address, options = head["sender"]
    login = Login(*head["login"]) if head.get("login") else None
    recipients = head.get("to") or [piece.decode() for piece in pieces[1:]]
    return Mail(login, Sender(address, tuple(options)), recipients, raw), head.get("upstream")
