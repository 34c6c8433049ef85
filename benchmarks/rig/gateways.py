"""The real `idempost serve`, with default settings unless a run names others."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from benchmarks.rig.errors import require
from benchmarks.rig.processes import Proxy
from tests.support.gateways import fetch


class Gateway(Proxy):
    def __init__(
        self, folder: Path, upstream: str, store: str | Path | None = None, **settings: object
    ) -> None:
        """`settings` are the provider's. Without a `store`, it has a new SQLite file."""
        home = Path(tempfile.mkdtemp(dir=folder))
        self.store = str(store or home / "idempost.db")
        config = {
            "listen": "127.0.0.1:0",
            "admin": {"listen": "127.0.0.1:0"},
            "store": self.store,
            "providers": {"mail": {"upstream": upstream, **settings}},
        }
        file = home / "idempost.yaml"
        file.write_text(json.dumps(config))
        super().__init__(home, "idempost", "gateway", "serve", "--config", file)

    def pages(self, **filters: object) -> Iterator[list[dict[str, Any]]]:
        """Of the records that the admin API lists."""
        while True:
            answer = fetch("GET", self.announced["admin"], f"/api/keys?{urlencode(filters)}")
            require(answer.status == 200, f"/api/keys answered {answer.status}: {answer.body}")
            page = answer.json
            yield page["keys"]
            if not page["next"]:
                return
            filters["cursor"] = page["next"]

    def states(self) -> dict[str, str]:
        """Of every record, by key."""
        return {
            record["key"]: record["state"] for page in self.pages(limit=1000) for record in page
        }
