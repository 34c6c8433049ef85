"""A store written by any release opens whole, and its keys still match.

Each file in released/ is a dump of a store that had the requests of `play`, with `ttl: forever`.
When a release has a new format or scheme, add its dumps, and never edit the old ones.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.gateways import EMAIL
from tests.support.held import BATCH_ROUTE, batch_of
from tests.support.messages import multipart

SETTINGS = {"ttl": "forever", "routes": [BATCH_ROUTE, "/send"]}
DUMPS = sorted((Path(__file__).parent / "released").iterdir())


def play(gateway):
    form, kind = multipart([("to", b"grace@example.com"), ("file", b"\x00\xff", "a.pdf")])
    return [
        gateway.send("json", EMAIL | {"total": 10.5}),
        gateway.send("form", form, headers={"Content-Type": kind}),
        gateway.send(None, batch_of("ada", "alan"), "/batch"),
        gateway.send("held"),
    ]


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_a_released_store_replays_holds_and_resends(request, serve, provider, tmp_path, dump):
    if dump.stem.startswith("postgres"):
        postgres = request.getfixturevalue("postgres")
        postgres.sql(store := postgres.new_database(), dump.read_text())
    else:
        with closing(sqlite3.connect(store := str(tmp_path / "old.db"))) as database:
            database.executescript(dump.read_text())
    gateway = serve({"store": store}, **SETTINGS)

    answers = play(gateway)
    assert [answer.said for answer in answers] == ["200 replayed"] * 3 + ["503 uncertain"]
    assert answers[0].json == {"id": "em_1"}
    assert (len(gateway.records()), provider.posts) == (6, [])
    (released,) = gateway.records(state="released")
    assert gateway.detail(released)["history"][-1]["note"] == "asked the provider"
    assert gateway.resend(released).json["outcome"] == "sent"
    assert [received.json for received in provider.posts] == [EMAIL]
