import json
import os
import pty
import subprocess

import pytest
from click.testing import CliRunner

from gateway.cli.main import main
from tests.support.background import unused_port
from tests.support.gateways import API_KEY, COMMAND, EMAIL
from tests.support.provider import Act

RELEASE = ("resolve", "--as", "released", "--note", "not in the provider's log")


def keys(url, *arguments, **options):
    return CliRunner().invoke(main, ["keys", *arguments, "--admin", url], **options)


@pytest.fixture
def gateway(serve, provider):
    """With two held sends, and then one that was sent."""
    gateway = serve()
    provider.script(Act(500, b"[red]\x1b[2J"), Act(500))
    for key in ("held-1", "held-2", "fine"):
        gateway.send(key, EMAIL | {"subject": "[bold]Hi[/]"})
    return gateway


def states(gateway):
    return [record["state"] for record in gateway.records()]


def test_list_and_show_print_a_senders_text_as_text(gateway):
    page = json.loads(keys(gateway.admin_url, "list", "-q", "HELD-1", "--json").stdout)
    (record,) = page["keys"]
    table = keys(gateway.admin_url, "list", "--state", "uncertain").stdout
    assert (record["id"] in table, "fine" in table, table.count("[bold]Hi[/]")) == (True, False, 2)
    shown = keys(gateway.admin_url, "show", record["id"]).stdout
    assert ("[red]" in shown, "\x1b" in shown) == (True, False)


def test_filters_act_only_with_yes_and_only_on_uncertain_records(gateway):
    preview = keys(gateway.admin_url, *RELEASE, "--provider", "mail")
    assert ("held-2" in preview.stdout, "released" in states(gateway)) == (True, False)
    assert keys(gateway.admin_url, *RELEASE, "--provider", "mail", "--yes").exit_code == 0
    assert states(gateway) == ["sent", "released", "released"]


def test_a_record_that_was_sent_meanwhile_is_not_released_unawares(gateway):
    record_id = gateway.records(q="fine")[0]["id"]
    refused = keys(gateway.admin_url, *RELEASE, record_id, "--if-state", "uncertain")
    assert (refused.exit_code, "now sent" in refused.stdout) == (1, True)

    command = [*COMMAND, "keys", *RELEASE, f" {record_id}\n", "--admin", gateway.admin_url]
    for typed, state in ((b"\n", "sent"), (b"y\n", "released")):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, typed)
        asked = subprocess.run(command, stdin=terminal, capture_output=True, check=False)
        os.close(keyboard)
        os.close(terminal)
        assert (b"a second email?" in asked.stderr, states(gateway)[0]) == (True, state)


@pytest.mark.parametrize("selection", [(), ("-q", ""), ("--provider", "mail", "--team", "")])
def test_an_empty_selection_never_means_everything(gateway, selection):
    assert keys(gateway.admin_url, *RELEASE, *selection, "--yes").exit_code == 2
    assert "released" not in states(gateway)


def test_resend_reads_the_credential_and_goes_once(gateway, provider):
    record_id = gateway.records(q="held-1")[0]["id"]
    assert keys(gateway.admin_url, *RELEASE, "no-such-id", record_id).exit_code == 1
    provider.script(Act(422, b"No such\n sender"))
    refused = keys(gateway.admin_url, "resend", record_id, input=f"{API_KEY}\n")
    assert (refused.exit_code, "not-sent (422 No such sender)" in refused.stdout) == (1, True)
    first = keys(gateway.admin_url, "resend", record_id, input=f"{API_KEY}\n")
    again = keys(gateway.admin_url, "resend", record_id, env={"IDEMPOST_CREDENTIAL": API_KEY})
    assert [ended.stdout.split()[-1] for ended in (first, again)] == ["sent", "replayed"]
    assert (len(provider.posts), API_KEY in first.output) == (5, False)


def test_a_missing_or_mistyped_credential_is_named(gateway, provider):
    record_id = gateway.records(q="held-1")[0]["id"]
    keys(gateway.admin_url, *RELEASE, record_id)
    for typed, cause in (
        ("", "set IDEMPOST_CREDENTIAL"),
        ("\n", "The credential is empty"),
        (f"Bearer {API_KEY}\n", "no word such as Bearer"),
    ):
        assert cause in keys(gateway.admin_url, "resend", record_id, input=typed).output
    assert len(provider.posts) == 3


def test_a_wrong_address_or_token_is_named(serve):
    gateway = serve({"admin": {"token": "t0ken"}})
    for url, cause in (
        (f"127.0.0.1:{unused_port()}", "name it with --admin"),
        (gateway.url, "is not a gateway's admin port"),
        (gateway.admin_url, "set IDEMPOST_ADMIN_TOKEN"),
    ):
        ended = keys(url, "list")
        assert (ended.exit_code, cause in ended.stderr) == (1, True)
    assert keys(gateway.admin_url, "list", env={"IDEMPOST_ADMIN_TOKEN": "t0ken"}).exit_code == 0
