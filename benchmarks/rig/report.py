"""Tables of results, and what they were measured on."""

import os
import platform
import sqlite3
import subprocess
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.rig.programs import Program

_LIBRARIES = ("idempost", "aiohttp", "uvloop")


def verdict(met: bool | None) -> Text:
    """None is for a figure that has no target."""
    return Text() if met is None else Text("yes", "green") if met else Text("NO", "bold red")


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """As Markdown, and unwrapped in a pipe, so that it can be pasted."""
    table = Table(*heads, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row)
    console = Console(highlight=False, markup=False)
    if not console.is_terminal:
        console.width = 1000
    console.print(table)


def print_machine(disk: Path, programs: Iterable[Program], libraries: Iterable[str] = ()) -> None:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    device = subprocess.check_output(["df", "-P", disk], text=True).splitlines()[-1].split()[0]
    versions = [
        f"Python {platform.python_version()}",
        *(f"{name} {version(name)}" for name in (*_LIBRARIES, *libraries)),
        f"SQLite {sqlite3.sqlite_version}",
        *(program.version() for program in programs),
    ]
    print(f"Machine:  {os.cpu_count()} cores of {_processor()}, {memory:.0f} GB of memory")
    print(f"System:   {platform.system()} {platform.release()}; stores on {device}")
    print(f"Versions: {', '.join(versions)}")


def _processor() -> str:
    facts = Path("/proc/cpuinfo")
    lines = facts.read_text().splitlines() if facts.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
