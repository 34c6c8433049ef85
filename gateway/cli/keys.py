"""`idempost keys`"""

import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from gateway.cli.admin_client import AdminClient, ApiRefusal

F = TypeVar("F", bound=Callable[..., Any])
_Filters = dict[str, str | None]

_DONE = ("sent", "released", "replayed")

_FILTERS = (
    click.option("--state", help="in_flight, sent, uncertain or released."),
    click.option("--team"),
    click.option("--provider"),
    click.option("--reason", help="Why it is uncertain, such as timeout."),
    click.option("--since", metavar="TIME", help="Such as 2026-03-01T14:30:00Z."),
    click.option("--until", metavar="TIME"),
    click.option("--batch", metavar="ID", help="The items of one batch."),
    click.option("-q", "--q", "--search", "q", help="Part of a key or of a recipient."),
)
_CONNECTION = (
    click.option(
        "--admin",
        "client",
        type=AdminClient,
        default="http://127.0.0.1:8081",
        envvar="IDEMPOST_ADMIN",
        metavar="URL",
        show_default=True,
        show_envvar=True,
    ),
    click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts."),
)
_SELECTION = (
    click.argument("ids", nargs=-1, metavar="[ID]..."),
    click.option("--yes", is_flag=True, help="Act on what the filters select, and ask nothing."),
    *_FILTERS,
)


def _with(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


@click.group()
def keys() -> None:
    """Find and settle records, through the admin API.

    If the API has a token, put it in IDEMPOST_ADMIN_TOKEN.
    """


@keys.command("list")
@_with(*_FILTERS, *_CONNECTION)
@click.option("--limit", type=click.IntRange(1, 1000), default=50, show_default=True)
@click.option("--cursor", help="Go on from an earlier page.")
def list_keys(client: AdminClient, as_json: bool, **filters: Any) -> None:
    """List records, newest first."""
    page = client.page(filters)
    _print_records(page, as_json)
    if page["next"] and not as_json:
        click.echo(f"There are more: add --cursor {page['next']}", err=True)


@keys.command()
@click.argument("record_id", metavar="ID")
@_with(*_CONNECTION)
def show(record_id: str, client: AdminClient, as_json: bool) -> None:
    """Show one record, with its history and evidence."""
    from gateway.cli.tables import print_record

    (_print_json if as_json else print_record)(client.show(record_id))


@keys.command()
@click.option("--as", "verdict", type=click.Choice(["sent", "released"]), required=True)
@click.option("--note", required=True, help="What you checked. It stays in the history.")
@click.option("--message-id", help="With --as sent: the provider's id, for retries to get.")
@click.option(
    "--if-state",
    type=click.Choice(["uncertain", "sent"]),
    help="Refuse a record that is no longer in this state.",
)
@_with(*_SELECTION, *_CONNECTION)
def resolve(
    ids: Sequence[str],
    verdict: str,
    note: str,
    message_id: str | None,
    if_state: str | None,
    yes: bool,
    client: AdminClient,
    as_json: bool,
    **filters: str | None,
) -> None:
    """Settle records. This sends nothing.

    After --as sent, retries get a success. After --as released, the next retry is sent.
    Filters in place of ids select only uncertain records.
    """
    if message_id and (len(ids) != 1 or verdict != "sent"):
        raise click.UsageError("--message-id goes with one ID and --as sent.")
    if not ids and if_state == "sent":
        raise click.UsageError("With filters, this touches only uncertain records; give ids.")
    # A record may settle by itself between the operator's look at it and now.
    expected = if_state if ids else "uncertain"
    ask = verdict == "released" and not (expected or yes) and sys.stdin.isatty()

    def settle(record_id: str) -> dict[str, Any]:
        state = _confirmed_state(client, record_id) if ask else expected
        fields = {"as": verdict, "note": note, "message_id": message_id, "if_state": state}
        return client.act(record_id, "resolve", fields)

    _act(_choose(client, ids, filters, "uncertain", yes, as_json), settle, "state", as_json)


def _confirmed_state(client: AdminClient, record_id: str) -> str:
    record = client.show(record_id)
    question = f"{record['id']} is sent. Release it, so that a retry makes a second email?"
    if record["state"] == "sent" and not click.confirm(question, err=True):
        raise ApiRefusal("left as it is")
    return str(record["state"])


@keys.command()
@click.option("--note", help="Why. It stays in the history.")
@_with(*_SELECTION, *_CONNECTION)
def resend(
    ids: Sequence[str],
    note: str | None,
    yes: bool,
    client: AdminClient,
    as_json: bool,
    **filters: str | None,
) -> None:
    """Send the kept payload of released records, each under its own key, so once.

    The team's API key comes from IDEMPOST_CREDENTIAL, or from a prompt. It is not kept.
    """
    if chosen := _choose(client, ids, filters, "released", yes, as_json):
        fields = {"credential": _credential(), "note": note}
        _act(chosen, lambda record_id: client.act(record_id, "resend", fields), "outcome", as_json)


def _credential() -> str:
    if (given := os.environ.get("IDEMPOST_CREDENTIAL")) is not None:
        return given
    if sys.stdin.isatty():
        prompt = "The team's API key"
        return str(click.prompt(prompt, "", hide_input=True, show_default=False, err=True))
    if line := sys.stdin.readline():
        return line
    raise click.UsageError(
        "There is no terminal to ask at: set IDEMPOST_CREDENTIAL to the API key."
    )


def _choose(
    client: AdminClient, ids: Sequence[str], filters: _Filters, state: str, yes: bool, as_json: bool
) -> Sequence[str]:
    """The ids to act on. What filters select is shown first, and chosen only with --yes."""
    if bool(ids) == any(filters.values()):
        raise click.UsageError(f"Give either ids or filters, such as --state {state}.")
    if ids:
        return ids
    if "" in filters.values():  # An unset shell variable must not select everything.
        raise click.UsageError("A filter is empty.")
    if filters["state"] not in (None, state):
        raise click.UsageError(f"With filters, this touches only {state} records; give ids.")
    records = list(client.every({**filters, "state": state}))
    if not (yes and as_json and records):
        _print_records({"keys": records}, as_json)
    if records and not yes:
        click.echo(f"Nothing was changed. Add --yes to act on these {len(records)}.", err=True)
    return [record["id"] for record in records] if yes else []


def _act(
    ids: Sequence[str], action: Callable[[str], dict[str, Any]], gist: str, as_json: bool
) -> None:
    """One record's refusal does not stop the others, but the exit status tells of it."""
    from gateway.cli.tables import plain

    results = []
    for record_id in ids:
        try:
            results.append({"id": record_id} | action(record_id))
        except ApiRefusal as refusal:
            results.append({"id": record_id, "error": refusal.message})
        if not as_json:
            click.echo(plain(f"{record_id}: {_in_short(results[-1], gist)}"))
    if as_json and results:
        _print_json({"keys": results})
    if any(result.get(gist) not in _DONE for result in results):
        raise click.exceptions.Exit(1)


def _in_short(result: dict[str, Any], gist: str) -> str:
    if "error" in result or result[gist] in _DONE:
        return str(result.get("error") or result[gist])
    return f"{result[gist]} ({result['status']} {' '.join(result['body'].split())[:300]})"


def _print_records(page: dict[str, Any], as_json: bool) -> None:
    from gateway.cli.tables import print_records

    if as_json:
        _print_json(page)
    elif page["keys"]:
        print_records(page["keys"])
    else:
        click.echo("No records match.", err=True)


def _print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))
