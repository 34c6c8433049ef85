"""Making a `Send` of a request: who sends it, which messages it holds, their keys and fingerprints.

`identify` is for a live request, and `reidentify` for one that an operator resends.
"""

import asyncio
import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from gateway.config.schema import Aws
from gateway.dispatch import problems
from gateway.dispatch.destinations import Way
from gateway.dispatch.http.batch import BY_POSITION, BY_RECIPIENT, BatchSend
from gateway.dispatch.http.send import HttpSend, Submission
from gateway.dispatch.teams import Credential, Teams
from gateway.ledger.send import CONTENT_KEY, ONE_OFF_KEY, WHOLE_ITEM, WHOLE_REQUEST, Item
from gateway.message import scheme1
from gateway.message.batch import BatchShape
from gateway.message.errors import BadMessageError, OverLimitError
from gateway.message.fingerprint import Fingerprint, fingerprint, item_fingerprints
from gateway.message.keys import carriers, find_key
from gateway.message.paths import replaced, value_at
from gateway.message.request import Message, Request
from gateway.message.sources import Custom, Source
from gateway.outcome import Problem
from gateway.policy import Policy
from gateway.store.record import BatchPlace, Record

_Found = tuple[str, Source] | None


class _Entry(NamedTuple):
    """One value of a batch's list."""

    position: int
    message: Message
    own: _Found | Problem  # Its own key, or what is wrong with that.


def identify(
    way: Way,
    request: Request,
    message: Message,
    teams: Teams,
    most_items: int,
    signed_by: Credential | None,
    outbox_has_room: Callable[[int], bool],
) -> HttpSend | None:
    """A live request's send, or None if there is nothing to protect.

    Raises BadMessageError and RefusedError.
    """
    assert way.route is not None
    provider, route = way.destination.provider, way.route
    if provider.preset.is_send and not provider.preset.is_send(message):
        return None
    if route.variants:
        team = None
        with suppress(BadMessageError, problems.RefusedError):  # Below, if the send needs a team.
            team = teams.caller(provider, message, signed_by).whose.team
        route = route.chosen(team, message)
    if route.policy.outbox and not outbox_has_room(len(message.text)):
        route = replace(route, policy=replace(route.policy, outbox=False))
    policy = route.policy
    found, shape = find_key(policy.key, message), policy.batch
    values = shape.items_of(message.body) if shape else []
    entries = values and [_entry(policy, message, *each) for each in enumerate(values[:most_items])]
    any_own = any(entry.own for entry in entries) if entries else False
    keyless = not found and not any_own and policy.missing_key == "forward"
    if keyless and not policy.outbox:
        return None
    # With one-off keys, a batch is split wherever it can be, so that each item is queued by itself.
    splittable = message.exact and len(values) <= most_items
    if shape and not (any_own or (values and (shape.recipient == () or (keyless and splittable)))):
        shape = None
    if not found and not shape and policy.missing_key == "reject":
        raise BadMessageError(_key_required(policy))

    caller = teams.caller(provider, message, signed_by)
    submission = Submission(way.destination, route, request, message, caller)
    if not shape:
        return _single(submission, found)
    if len(values) > most_items:
        raise OverLimitError(f"The batch has more items than limits.items ({most_items})")
    if not message.exact:
        raise BadMessageError(
            "This batch cannot be split, since it is not valid JSON: a string in it has a raw line"
            " break or control character, or bytes that are not UTF-8"
        )
    return _batch(submission, shape, found, entries)


def reidentify(submission: Submission, record: Record) -> HttpSend:
    """The send that a record's kept request makes today.

    Raises BadMessageError if that has another key, since the sender's own retry would then make a
    second email.
    """
    message, policy = submission.message, submission.route.policy
    found, shape = find_key(policy.key, message), policy.batch
    send: HttpSend | None = None
    if record.batch is None:
        send = _single(submission, found, record)
    elif shape and len(values := shape.items_of(message.body)) == 1:
        entry = _entry(policy, message, record.batch.position, values[0])
        send = _batch(submission, shape, found, [entry], record)
    for item in send.items if send else ():
        if send and record.key in (item.key, item.former_key) and item.part == record.part:
            return send
    raise BadMessageError("The route's settings no longer give this payload its key")


async def signer_of(request: Request, aws: Aws) -> Credential:
    """Who signed a request that would borrow the gateway's AWS rights. Raises RefusedError."""
    from gateway.upstream.sigv4 import SignatureError, verify  # botocore is an extra.

    try:
        caller = await asyncio.to_thread(verify, request, aws.region, aws.callers, time.time())
    except SignatureError as error:
        raise problems.RefusedError(problems.unauthorized(str(error))) from None
    return Credential(caller)


def _single(submission: Submission, found: _Found, resent: Record | None = None) -> HttpSend:
    send, (key, source) = HttpSend(submission, stored=bool(resent)), found or (None, None)
    route, message, hidden = submission.route, submission.message, _hidden(submission, key)
    # `fill_former` must not name `send`: in a cycle, each request would wait for the collector.
    provider, rules = send.provider, (*route.rules, *send.preset.renewed)
    print_ = fingerprint(provider, message, rules, hidden)
    item = _item(key or _one_off_key(route.policy, resent), print_, WHOLE_REQUEST)
    send.hold(item, source)

    def fill_former() -> None:
        unseen = _formerly_hidden(submission, hidden)
        item.former_fingerprint = scheme1.fingerprint(provider, message, route.former_rules, unseen)

    send.fill_former_fingerprints = fill_former
    # A key in a preset's own carrier may be one that went unread, so that content was the key.
    if item.keyed_by_content or (
        route.policy.missing_key == "content" and isinstance(source, Custom)
    ):
        fill_former()
        _add_former_key(item)
    return send


def _batch(
    submission: Submission,
    shape: BatchShape,
    found: _Found,
    entries: Sequence[_Entry],
    resent: Record | None = None,
) -> BatchSend:
    """`resent` is given for one item that is sent without the rest of its batch."""
    send = BatchSend(submission, shape, stored=bool(resent))
    route, message, key = submission.route, submission.message, found and found[0]
    hidden, rules = _hidden(submission, key), (*route.rules, *send.preset.renewed)
    values = [(e.position, e.message.body, _own_carriers(route.policy, e)) for e in entries]
    prints = item_fingerprints(send.provider, message, shape.items, rules, hidden, values)
    made = [
        _batch_item(route.policy, shape, key, *two, resent)
        for two in zip(entries, prints, strict=True)
    ]

    # From what the batch holds, so that the items which a retry sends are listed with the rest.
    names = [(item.key, item.fingerprint) if isinstance(item, Item) else None for item in made]
    batch_id = hashlib.sha256(ascii((send.whose.team, names)).encode()).hexdigest()[:20]
    for (position, own_message, own), item in zip(entries, made, strict=True):
        if isinstance(item, Item):
            item.place = resent.batch if resent else BatchPlace(batch_id, position, len(entries))
        send.add(position, own_message.body, item, own[1] if isinstance(own, tuple) else None)

    provider = send.provider

    def fill_former() -> None:
        rest = replace(message, body=replaced(message.body, shape.items, []))
        unseen = _formerly_hidden(submission, hidden)
        envelope = scheme1.fingerprint(provider, rest, route.former_rules, unseen)
        for (position, value, own_hidden), item in zip(values, made, strict=True):
            if isinstance(item, Item):
                at = (*shape.items, str(position))
                item.former_fingerprint = scheme1.item_fingerprint(
                    envelope, value, at, route.former_rules, own_hidden
                )

    send.fill_former_fingerprints = fill_former
    if by_content := [item for item in send.items if item.keyed_by_content]:
        fill_former()
        for item in by_content:
            _add_former_key(item)
    return send


def _entry(policy: Policy, batch: Message, position: int, value: Any) -> _Entry:
    message = batch.item(value)
    try:
        return _Entry(position, message, find_key(policy.key, message))
    except BadMessageError as error:
        return _Entry(position, message, problems.bad_request(str(error)))


def _batch_item(
    policy: Policy,
    shape: BatchShape,
    request_key: str | None,
    entry: _Entry,
    print_: Fingerprint,
    resent: Record | None,
) -> Item | Problem:
    position, message, own = entry
    if isinstance(own, Problem):
        return own
    key = own[0] if own else request_key
    if key is None and (policy.outbox or resent) and (one_off := _one_off_key(policy, resent)):
        return _item(one_off, print_, WHOLE_ITEM)
    if key is None and policy.missing_key != "content":
        reject = policy.missing_key == "reject"
        return problems.bad_request(_key_required(policy)) if reject else Item(None, b"")
    recipient = None if shape.recipient is None else value_at(message.body, shape.recipient)
    if recipient is not None or (own and shape.recipient is not None):
        return _item(key, print_, BY_RECIPIENT + scheme1.value_digest(recipient))
    return _item(key, print_, f"{BY_POSITION}{position}" if key and not own else WHOLE_ITEM)


def _item(key: str | None, print_: Fingerprint, part: str) -> Item:
    digest, fields = print_
    if key is None:
        return Item(CONTENT_KEY + digest.hex(), digest, part, keyed_by_content=True)
    item = Item(key, digest, part)
    item.one_off, item.fields = key.startswith(ONE_OFF_KEY), fields
    return item


def _one_off_key(policy: Policy, resent: Record | None) -> str | None:
    """The key of a send that has none, unless its content is to be its key."""
    if resent and resent.window_ends is None and resent.key.startswith(ONE_OFF_KEY):
        return resent.key
    return ONE_OFF_KEY + os.urandom(16).hex() if policy.missing_key == "forward" else None


def _add_former_key(item: Item) -> None:
    assert item.former_fingerprint is not None
    item.former_key = CONTENT_KEY + item.former_fingerprint.hex()


def _hidden(submission: Submission, key: str | None) -> list[Source]:
    """What a fingerprint leaves out of a request: its credential, and its key."""
    keys = carriers(key, submission.route.policy.key, submission.message) if key else ()
    return [*submission.destination.provider.credential, *keys]


def _formerly_hidden(submission: Submission, hidden: Sequence[Source]) -> list[Source]:
    once_unread = submission.destination.provider.once_unread
    return [source for source in hidden if source not in once_unread]


def _own_carriers(policy: Policy, entry: _Entry) -> Sequence[Source]:
    own = entry.own
    return carriers(own[0], policy.key, entry.message) if isinstance(own, tuple) else ()


def _key_required(policy: Policy) -> str:
    return f"This route needs an idempotency key, in {' or '.join(map(str, policy.key))}"
