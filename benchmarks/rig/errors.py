"""The one way in which a run fails."""


class InvalidRunError(Exception):
    """The run did not do what it set out to do, so its figures would mean nothing."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise InvalidRunError(otherwise)
