"""The outage guard.

While a provider answers 500 to everything, every new send would be held. Refusing them instead
leaves their keys free, so the senders' own retries deliver them once the provider is back.
"""

from collections.abc import Callable
from dataclasses import dataclass

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
# Any unlisted credential is a team, so their number is in the callers' hands.
_MOST_TEAMS = 10_000


@dataclass(slots=True)
class _Trouble:
    doubts: int = 0
    acceptances: int = 0  # In a row.
    pause: float = _FIRST_PAUSE
    next_probe: float = 0
    probe: object | None = None  # Whoever is out probing.


class OutageGuard:
    """One provider's, in one process. `threshold` is `outage_after`; 0 turns it off."""

    def __init__(self, threshold: int, clock: Callable[[], float]) -> None:
        self.threshold = threshold
        self._clock = clock
        self._teams: dict[str, _Trouble] = {}

    def admit(self, team: str, send: object) -> bool:
        """Whether this send may claim new keys. If so, `leave` must follow."""
        trouble = self._teams.get(team)
        if trouble is None or not self._tripped(trouble):
            return True
        if trouble.probe is not None or self._clock() < trouble.next_probe:
            return False
        trouble.probe = send
        return True

    def leave(self, team: str, send: object) -> None:
        if (trouble := self._teams.get(team)) and trouble.probe is send:
            trouble.probe = None

    def accepted(self, team: str) -> None:
        if trouble := self._teams.get(team):
            trouble.acceptances += 1
            trouble.pause, trouble.next_probe = _FIRST_PAUSE, 0
            if trouble.acceptances >= self.threshold:
                del self._teams[team]

    def failed(self, team: str, send: object, *, stranded: bool) -> bool:
        """`stranded` if a key is now held with no way to recover. True if this began an outage."""
        trouble = self._teams.get(team)
        if trouble is None:
            if not stranded or not self.threshold:
                return False
            if len(self._teams) >= _MOST_TEAMS:
                del self._teams[next(iter(self._teams))]
            trouble = self._teams[team] = _Trouble()
        was_tripped = self._tripped(trouble)
        trouble.doubts += stranded
        trouble.acceptances = 0
        began = self._tripped(trouble) and not was_tripped
        # Sends that were already under way when it began are no news.
        if began or trouble.probe is send:
            trouble.next_probe = self._clock() + trouble.pause
            trouble.pause = min(2 * trouble.pause, _LONGEST_PAUSE)
        return began

    def _tripped(self, trouble: _Trouble) -> bool:
        return 0 < self.threshold <= trouble.doubts
