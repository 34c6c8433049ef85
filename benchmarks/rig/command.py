"""What both commands do around their work."""

import resource
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from benchmarks.rig.errors import InvalidRunError

_OPEN_FILES = 8192

disk_option = click.option(
    "--disk",
    type=click.Path(exists=True, file_okay=False, writable=True, resolve_path=True, path_type=Path),
    default="/var/tmp",  # /tmp is often in memory, where a sync costs nothing.
    help="Where to make the temporary folder for stores and logs.",
)


@contextmanager
def workspace(disk: Path) -> Iterator[Path]:
    """A folder that is removed however the run ends, short of kill -9."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda *_: signal.raise_signal(signal.SIGINT))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
    try:
        with tempfile.TemporaryDirectory(prefix="idempost-", dir=disk) as name:
            # PostgreSQL's folder goes in here too, and may belong to another user.
            tempfile.tempdir = name
            Path(name).chmod(0o711)
            yield Path(name)
    except* InvalidRunError as errors:
        raise click.ClickException(str(errors.exceptions[0])) from errors
    except* KeyboardInterrupt:
        progress("Interrupted. Everything is stopped and removed.")
        sys.exit(130)


def progress(text: str) -> None:
    """To stderr, so that stdout is the report alone."""
    click.echo(text, err=True)
