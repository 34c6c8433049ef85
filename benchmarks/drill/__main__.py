"""The command behind scripts/drill."""

import sys
from collections.abc import Generator
from contextlib import closing
from functools import partial
from pathlib import Path

import click
import uvloop
from rich.text import Text

from benchmarks.drill.run import Drill
from benchmarks.drill.tally import Tally
from benchmarks.rig.command import disk_option, progress, workspace
from benchmarks.rig.programs import POSTGRES, check_installed, postgres_server
from benchmarks.rig.report import print_machine, print_table, verdict

_STORES = ("sqlite", "postgres")
_HEADS = (
    *("Through", "Provider", "Kills", "Delivered"),
    *("Sent twice", "Swallowed", "Not listed", "Held", "Met"),
)
_TARGETS = """\
Targets:  0 sent twice, 0 swallowed, 0 not listed; 0 held where the provider remembers keys.
          The bare proxy must send some twice, to show that the drill can see a duplicate."""


@click.command(context_settings={"show_default": True})
@click.argument("stores", nargs=-1, type=click.Choice(_STORES))
@click.option("--emails", type=click.IntRange(200), default=5000, help="In each run.")
@click.option("--kills", type=click.IntRange(0), default=10, help="In each run, at most.")
@click.option("--seed", default=1, help="Chooses the faults and the kills; timing still varies.")
@disk_option
def main(stores: tuple[str, ...], emails: int, kills: int, seed: int, disk: Path) -> None:
    """Check the promise: no email is sent twice, and none is lost unseen.

    Senders retry every failure, hang up early and race themselves. The provider refuses, fails,
    drops connections, and does the last two after it has accepted as well. Gateways are killed
    with -9 in the middle of a send. They have default settings, but for `timeout: 1s`.

    It runs a bare proxy, one gateway on SQLite and two on PostgreSQL (or the stores named). Each
    store meets a provider that forgets keys and one that remembers them. It exits 1 if a target is
    missed.

    \b
    Delivered   The provider has the email.
    Sent twice  The provider has it more than once.
    Swallowed   The provider does not have it, and its sender saw a success
                or the admin API does not list it as uncertain.
    Not listed  Its outcome is in doubt, and it is not listed as uncertain.
    Held        It is listed as uncertain, for an operator to settle.
    """
    stores = stores or _STORES
    programs = [POSTGRES] if "postgres" in stores else []
    check_installed(programs)
    rows, failures = [], []
    with workspace(disk) as folder, closing(_drills(stores, seed, emails, kills)) as drills:
        for name, drill in drills:
            provider = "remembers" if drill.remembers else "forgets"
            progress(f"{name}, with a provider that {provider} keys ...")
            tally = uvloop.run(drill.run(folder))
            rows.append((name, provider, *_cells(drill, tally)))
            failures += [f"{name}, provider {provider}: {text}" for text in drill.failures(tally)]
    print_table(_HEADS, rows)
    print(_TARGETS)
    print(f"Runs:     {emails:,} emails each, seed {seed}")
    print_machine(disk, programs)
    for failure in failures:
        print(f"FAILED:   {failure}")
    sys.exit(1 if failures else 0)


def _drills(
    stores: tuple[str, ...], seed: int, emails: int, kills: int
) -> Generator[tuple[str, Drill], None, None]:
    drill = partial(Drill, seed, emails, kills)
    yield "Bare proxy", drill(remembers=False, protected=False)
    if "sqlite" in stores:
        for remembers in (False, True):
            yield "SQLite", drill(remembers)
    if "postgres" in stores:
        with postgres_server() as server:
            for remembers in (False, True):
                yield "PostgreSQL, 2 gateways", drill(remembers, database=server.new_database())


def _cells(drill: Drill, tally: Tally) -> list[str | Text]:
    counted = [tally.delivered, tally.sent_twice, tally.swallowed, tally.unlisted, tally.held]
    figures = [f"{len(emails):,}" for emails in counted]
    if not drill.protected:  # It has no listing.
        figures[-2:] = "-", "-"
    return [str(tally.kills), *figures, verdict(not drill.failures(tally))]


main(prog_name="scripts/drill")
