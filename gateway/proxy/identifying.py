"""Reading a call: who sends it, which messages it holds, and their keys and fingerprints."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gateway.ledger.send import WHOLE_ITEM, WHOLE_REQUEST, Item, Result
from gateway.message.batch import BatchShape
from gateway.message.errors import BadMessageError
from gateway.message.fingerprint import fingerprint, item_fingerprint, value_digest
from gateway.message.keys import carriers, find_key
from gateway.message.paths import replaced, value_at
from gateway.message.request import Message
from gateway.message.sources import Source
from gateway.outcome import Problem
from gateway.policy import Policy
from gateway.proxy import problems
from gateway.proxy.batch import BY_POSITION, BY_RECIPIENT, BatchSend, Split
from gateway.proxy.call import Call
from gateway.proxy.sends import Caller, ProviderSend
from gateway.proxy.single import SingleSend
from gateway.proxy.teams import Teams, find_credential
from gateway.store.record import BatchPlace

_Found = tuple[str, Source] | None


def identify(
    call: Call, message: Message, teams: Teams, took: Callable[[float], None]
) -> ProviderSend | None:
    """None if there is nothing to protect. Raises BadMessageError and RefusedError."""
    provider, policy = call.destination.provider, call.route.policy
    if provider.preset.is_send and not provider.preset.is_send(message):
        return None
    key, source = find_key(policy.key, message) or (None, None)
    shape = policy.batch
    values = shape.items_of(message.body) if shape else []
    own_keys = [_own_key(policy, message.item(value)) for value in values] if values else []
    if shape and not (values and (any(own_keys) or shape.recipient == () or call.always_split)):
        shape = None
    if not key and not any(own_keys) and policy.missing_key == "forward":
        return None
    if not key and not shape and policy.missing_key == "reject":
        raise BadMessageError(_key_required(policy))

    credential = call.signed_by or find_credential(provider.credential, message)
    caller = Caller(credential, teams.identify(provider, credential, message))
    hidden = [*provider.credential, *(carriers(key, policy.key, message) if key else ())]
    if not shape:
        whole = fingerprint(provider.name, message, call.route.rules, hidden)
        return SingleSend(call, message, caller, took, _item(key, whole, WHOLE_REQUEST), source)

    if not message.exact:
        raise BadMessageError(
            "This batch cannot be split, since it is not valid JSON: a string in it has a raw line"
            " break or control character, or bytes that are not UTF-8"
        )
    rest = replace(message, body=replaced(message.body, shape.items, []))
    envelope = fingerprint(provider.name, rest, call.route.rules, hidden)
    entries = [
        _entry(call, shape, envelope, key, position, message.item(value), own_keys[position])
        for position, value in enumerate(values)
    ]
    split = _split(shape, values, entries, caller.teams[0])
    split.key_sources = [own[1] if isinstance(own, tuple) else None for own in own_keys]
    return BatchSend(call, message, caller, took, split)


def _item(key: str | None, digest: bytes, part: str) -> Item:
    if key is None:
        return Item(f"content:{digest.hex()}", digest, part, keyed_by_content=True)
    return Item(key, digest, part)


def _key_required(policy: Policy) -> str:
    return f"This route needs an idempotency key, in {' or '.join(map(str, policy.key))}"


def _own_key(policy: Policy, item: Message) -> _Found | Problem:
    try:
        return find_key(policy.key, item)
    except BadMessageError as error:
        return problems.bad_request(str(error))


def _entry(
    call: Call,
    shape: BatchShape,
    envelope: bytes,
    request_key: str | None,
    position: int,
    item: Message,
    own: _Found | Problem,
) -> Item | Problem:
    policy = call.route.policy
    if isinstance(own, Problem):
        return own
    key = own[0] if own else request_key
    if key is None and policy.missing_key != "content":
        reject = policy.missing_key == "reject"
        return problems.bad_request(_key_required(policy)) if reject else Item(None, b"")

    hidden = carriers(own[0], policy.key, item) if own else ()
    at = (*shape.items, str(position))
    digest = item_fingerprint(envelope, item.body, at, call.route.rules, hidden)
    recipient = None if shape.recipient is None else value_at(item.body, shape.recipient)
    if recipient is not None or (own and shape.recipient is not None):
        return _item(key, digest, BY_RECIPIENT + value_digest(recipient))
    return _item(key, digest, f"{BY_POSITION}{position}" if key and not own else WHOLE_ITEM)


def _split(
    shape: BatchShape, values: list[Any], entries: Sequence[Item | Problem], team: str
) -> Split:
    """Settles the repeats within the batch, so that the ledger sees each key and part once."""
    # From what the batch holds, so that the items which a retry sends are listed with the rest.
    names = [(e.key, e.fingerprint) if isinstance(e, Item) else None for e in entries]
    batch_id = hashlib.sha256(ascii((team, names)).encode()).hexdigest()[:20]

    split = Split(shape, values)
    first_with: dict[tuple[str, str], int] = {}
    for position, entry in enumerate(entries):
        if isinstance(entry, Problem):
            split.fates.append(entry)
            continue
        index = len(split.items)
        if entry.key is not None:
            index = first_with.setdefault((entry.key, entry.part), index)
        if index == len(split.items):
            entry.place = BatchPlace(batch_id, position, len(entries))
            split.items.append(entry)
        same = split.items[index].fingerprint == entry.fingerprint
        split.fates.append(index if same else problems.FOR_RESULT[Result.CONFLICT])
    return split
