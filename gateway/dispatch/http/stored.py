"""Making a `Send` of a kept request: for the outbox, or for an operator's resend."""

from collections.abc import Sequence

from gateway.config.routes import Provider, Route
from gateway.dispatch.destinations import Destination
from gateway.dispatch.http import kept
from gateway.dispatch.http.batch import BatchSend
from gateway.dispatch.http.identity import reidentify
from gateway.dispatch.http.send import HttpSend, Submission
from gateway.dispatch.problems import NotConfiguredError, RefusedError, WrongTeamError
from gateway.dispatch.teams import Caller, Credential, Teams, find_credential
from gateway.ledger.send import Item, Whose
from gateway.message.errors import BadMessageError
from gateway.message.keys import find_key
from gateway.message.request import Message
from gateway.message.sources import Source
from gateway.policy import Policy
from gateway.store.record import Record, slot_of


def due_send(
    teams: Teams, to: Destination, route: Route, records: Sequence[Record], pieces: Sequence[bytes]
) -> HttpSend:
    try:
        submission = _submission(teams, to, route, records[0], pieces, "")
        message, policy = submission.message, submission.route.policy
        if records[0].batch is None:
            send = HttpSend(submission, stored=True)
            send.hold(Item.of(records[0]), _key_source(policy, message))
            return send
        values = policy.batch.items_of(message.body) if policy.batch else []
        if policy.batch is None or len(values) != len(records):
            raise NotConfiguredError("The route's settings no longer split this batch")
        batch = BatchSend(submission, policy.batch, stored=True)
        for record, value in zip(records, values, strict=True):
            assert record.batch is not None
            source = _key_source(policy, message.item(value))
            batch.add(record.batch.position, value, Item.of(record), source)
    except BadMessageError as error:
        raise NotConfiguredError(str(error)) from error
    return batch


def resend_of(
    teams: Teams,
    to: Destination,
    route: Route,
    record: Record,
    pieces: Sequence[bytes],
    secret: str,
) -> HttpSend:
    try:
        return reidentify(_submission(teams, to, route, record, pieces, secret), record)
    except BadMessageError as error:
        raise NotConfiguredError(str(error)) from error
    except RefusedError:
        raise WrongTeamError from None


def sealed_secret(provider: Provider, record: Record, pieces: Sequence[bytes]) -> str | None:
    try:
        request, _ = kept.for_sending(pieces, "", provider.upstream)
        credential = find_credential(provider.credential, kept.parsed(request, record.route))
    except BadMessageError:
        return None
    return credential.secret if credential else None


def _submission(
    teams: Teams,
    destination: Destination,
    route: Route,
    record: Record,
    pieces: Sequence[bytes],
    secret: str,
) -> Submission:
    provider, aws = destination.provider, destination.provider.settings.aws
    request, signer = kept.for_sending(pieces, "" if aws else secret, provider.upstream)
    message = kept.parsed(request, record.route)
    if aws and signer not in aws.callers:
        raise NotConfiguredError("Its caller is no longer in aws.callers")
    if record.request and record.request.credential:  # It keeps its team, whatever the credential.
        credential = Credential(signer) if signer else find_credential(provider.credential, message)
        caller = Caller(credential, Whose(record.team, record.team))
    else:
        caller = teams.caller(provider, message)
        names = (caller.whose.team, *caller.whose.others, *caller.whose.former)
        if {slot_of(team, record.key) for team in names}.isdisjoint(record.slots):
            raise WrongTeamError
    route = route.chosen(caller.whose.team, message)
    route = route.enforced() if route.policy.mode == "observe" else route
    return Submission(destination, route, request, message, caller)


def _key_source(policy: Policy, message: Message) -> Source | None:
    found = find_key(policy.key, message)
    return found[1] if found else None
