"""Why a request cannot be read. The text is shown to the caller, so it names the cause."""


class BadMessageError(Exception):
    """The request breaks a rule on keys, paths, headers or depth."""


class TooLargeError(Exception):
    """A compressed body inflates past the limit."""
