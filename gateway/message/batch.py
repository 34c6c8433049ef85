"""Where a batch keeps its items and their results, and how to take them out and put them back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gateway.message.exact_json import Number
from gateway.message.paths import Path, replaced, value_at


@dataclass(frozen=True, slots=True)
class BatchShape:
    items: Path
    results: Path
    failed: Path
    index: Path | None = None
    recipient: Path | None = None  # The empty path when the item is the recipient.

    def items_of(self, body: Any) -> list[Any]:
        """Empty if the list is missing or is no list, which is for the provider to judge."""
        items = value_at(body, self.items)
        return items if isinstance(items, list) else []

    def lined_up(self, answer: Any, count: int) -> list[Any] | None:
        """One result for each of `count` items, in their order; None if that cannot be told."""
        results = value_at(answer, self.results)
        if not isinstance(results, list) or len(results) != count or None in results:
            return None
        if self.index is None:
            return results
        positions = [value_at(result, self.index) for result in results]
        if all(position is None for position in positions):
            return results
        if any(type(p) is not int for p in positions) or set(positions) != set(range(count)):
            return None
        by_position = dict(zip(positions, results, strict=True))
        return [by_position[position] for position in range(count)]

    def has_failed(self, result: Any) -> bool:
        mark = value_at(result, self.failed)
        if isinstance(mark, Number):
            return float(mark.text) != 0
        return mark not in (None, False, 0, "", [])  # Many a success has an empty list of errors.

    def merged(self, answer: Any, results: Sequence[Any]) -> Any:
        """The provider's answer, or None, with these results in place of its own."""
        if self.index is not None:
            results = [
                replaced(result, self.index, position) if isinstance(result, dict) else result
                for position, result in enumerate(results)
            ]
        return replaced(answer, self.results, results)
