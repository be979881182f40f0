"""Finds a table's row of totals, which would be one more request for the sum of the others."""

import re
from collections import defaultdict
from decimal import Decimal

from surestep.payloads.values import Kind, read

_WORD = r"(?:(?:grand|sub)?totals?|sum|summe|gesamt|totale|totaal)\b"
MENTIONS_A_TOTAL = re.compile(rf"\b{_WORD}", re.IGNORECASE).search
ONLY_SAYS_TOTAL = re.compile(
    rf"\W*(?:grand |sub[- ])?{_WORD}\W*(?:amount|due|value|\d+ [a-z]+)?\W*", re.IGNORECASE
).fullmatch
CENT = Decimal("0.01")


class Totals:
    """Is given each row in turn. "Total refund for A1" and "Sum Wai Lee" start ordinary rows."""

    def __init__(self) -> None:
        self._above: list[list[str]] = []
        self._sums: dict[int, Decimal] = defaultdict(Decimal)
        self._summed = 0

    def is_one(self, cells: list[str], *, is_last: bool) -> bool:
        found = bool(self._above) and self._is_total(cells, self._above[-1], is_last)
        self._above.append(cells)
        return found

    def _is_total(self, cells: list[str], previous: list[str], is_last: bool) -> bool:
        label, several_above = next(filter(None, cells)), len(self._above) > 1
        unlabelled = is_last and several_above and previous[0] and not cells[0]
        if not (unlabelled or MENTIONS_A_TOTAL(label)):
            return False
        numbers = _numbers(cells)
        has_gap = any(was and not cell for cell, was in zip(cells, previous, strict=True))
        # A total has no text of its own but the label, though it may repeat a currency.
        texts = {cell for n, cell in enumerate(cells) if n not in numbers and cell != previous[n]}
        is_bare = texts <= {label, ""}
        if ONLY_SAYS_TOTAL(label):
            if is_bare:
                return bool(numbers or has_gap)
            return several_above and any(self._add_up(numbers))
        if not (is_bare and numbers):
            return False
        if has_gap:  # Beside its sums, it may hold a count or a mean.
            return any(self._add_up(numbers))
        return several_above and all(self._add_up(numbers))

    def _add_up(self, numbers: dict[int, Decimal]) -> list[bool]:
        """Whether each is the sum of its column so far."""
        for row in self._above[self._summed :]:
            for place, number in _numbers(row).items():
                self._sums[place] += number
        self._summed = len(self._above)
        return [n != 0 and abs(n - self._sums[place]) < CENT for place, n in numbers.items()]


def _numbers(cells: list[str]) -> dict[int, Decimal]:
    readings = enumerate(read(cell, ".") for cell in cells)
    return {place: Decimal(one.key) for place, one in readings if one.kind is Kind.NUMBER}
