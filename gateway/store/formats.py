"""Numbered migrations. A store's format is the number of the last one that it has had."""

from importlib.resources import files

from gateway.store.interface import StoreError


class WrongFormatError(StoreError):
    """No retry will make this store readable."""


def pending(database: str, current: int) -> list[tuple[int, str]]:
    """The number and the SQL of each migration after `current`."""
    folder = files("gateway.store") / "migrations" / database
    known = sorted(
        (int(file.name.partition("_")[0]), file.read_text())
        for file in folder.iterdir()
        if file.name.endswith(".sql")
    )
    newest = known[-1][0]
    if current > newest:
        raise WrongFormatError(
            f"it has format {current}, written by a newer idempost; this one reads up to {newest}"
        )
    return [(number, script) for number, script in known if number > current]
