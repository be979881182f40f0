"""Counts records and totals their fields, whole or by group."""

import decimal
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, tzinfo
from decimal import Decimal
from itertools import islice
from typing import Any

from surestep.payloads.currencies import Currencies
from surestep.payloads.errors import BadQuery
from surestep.payloads.fields import getter
from surestep.payloads.scale import Scale
from surestep.payloads.values import ISO_TIME, Kind, read, shown, text_of

MAX_GROUPS = 100_000

# The default context would round a sum to 28 digits.
_EXACT = decimal.Context(prec=decimal.MAX_PREC)
_MEAN = decimal.Context(prec=38)


class Keys:
    """Names each record's group. Times are put on the clock of the first, and written like it."""

    def __init__(self, field: str, prefix: int | None) -> None:
        self.field, self.get, self.prefix = field, getter(field), prefix
        self.zone: tzinfo | None = None
        self.zone_text = self._gap = ""
        self._like_the_first: Callable[[str], object] = lambda _: None
        self._scale = Scale(field, None)
        self._spellings: dict[Any, str] = {}

    def of(self, record: Any) -> str | None:
        """None for a record that has no value."""
        # The usual record is spared a call.
        value = record.get(self.field) if type(record) is dict else None
        if type(value) is not str:
            value = self.get(record)
            if value is None:
                return None
            # JSON's 1.0 and 1 are one number.
            value = text_of(int(value) if type(value) is float and value.is_integer() else value)
        if not self._like_the_first(value) and (match := ISO_TIME(value)) and match["clock"]:
            value = self._time(value, match)
        return value[: self.prefix] or None

    def _time(self, text: str, match: re.Match[str]) -> str:
        if read(text).kind is not Kind.TIME:
            return text
        instant = self._scale.key(text)
        if not self.prefix:
            return self._spellings.setdefault(instant, text)
        moment: datetime = instant[0]
        if self.zone is None:
            self.zone, self._gap, self.zone_text = moment.tzinfo, match["gap"], match["zone"] or ""
            shape = rf"....-..-..{self._gap}..:[0-9:.]+{re.escape(self.zone_text)}"
            self._like_the_first = re.compile(shape).fullmatch
        if self._like_the_first(text):
            return text
        try:
            local = moment.astimezone(self.zone).replace(tzinfo=None).isoformat(self._gap)
        except OverflowError:  # The first or last day of the calendar, standing for "never".
            return text
        return local + (f".{match['fraction']}" if match["fraction"] else "") + self.zone_text


class Total:
    """The sum, minimum, maximum or mean of one field, for each group."""

    def __init__(self, name: str, field: str, decimal_mark: str | None) -> None:
        self.name, self.get, self.scale = name, getter(field), Scale(field, decimal_mark)
        self.scale.may_be_versions &= name in ("min", "max")
        self.currencies = Currencies(field)
        # For sum and mean, the sum and how many. For min and max, the key and the value.
        self._held: dict[str | None, tuple[Any, Any]] = {}

    def add(self, group: str | None, record: Any) -> None:
        """Raises BadQuery for a value that does not go with the others."""
        value = self.get(record)
        if (key := self.scale.key(value)) is None:
            return
        self.currencies.check(record, group)
        held, kind = self._held.get(group), self.scale.kind
        if self.name in ("sum", "mean"):
            if kind is not Kind.NUMBER:
                raise self.scale.refusal(value, kind.value, f"{self.name} needs numbers.")
            total, count = held or (0, 0)
            self._held[group] = _EXACT.add(total, key), count + 1
        elif kind is Kind.TEXT:
            raise self.scale.refusal(value, kind.value, f"{self.name} needs numbers or times.")
        elif held is None or (key < held[0] if self.name == "min" else key > held[0]):
            self._held[group] = key, value

    def key(self, group: str | None) -> Any:
        """What to order the group by; None if it had no value."""
        if (held := self._held.get(group)) is None:
            return None
        return _MEAN.divide(*held) if self.name == "mean" else held[0]

    def cells(self, group: str | None) -> dict[str, Any]:
        """Its part of the group's row. A sum or mean is text, which JSON cannot round."""
        if group not in self._held:
            return {self.name: None}
        if self.name in ("min", "max"):
            return {self.name: self._held[group][1]}
        unit = {f"{self.name}_unit": self.scale.unit} if self.scale.unit else {}
        return {self.name: f"{Decimal(self.key(group)):f}"} | unit

    def check_groups(self, group_by: str, ranked: bool) -> list[str]:
        """Notes if the groups' currencies differ unseen. Raises BadQuery if this orders them."""
        names = self.currencies.named_in
        by_currency = any(f"{group_by}.".startswith(f"{name}.") for name in names)
        if by_currency or not self.currencies.differ_between_groups:
            return []
        differ = f"The groups differ in {shown(min(names))}"
        if ranked:
            raise BadQuery(f"{differ}, so {self.name} cannot order them. Filter on it.")
        return [f"{differ}, so one's {self.name} cannot be compared with another's."]

    def notes(self) -> list[str]:
        """What the model must know to report the figure truly."""
        blanks, field = self.scale.blanks, shown(self.scale.field)
        return [f"{self.name} leaves out {blanks} with no value in {field}."] if blanks else []


def tally(
    records: Iterable[Any], keys: Keys | None, totals: list[Total], notes: list[str]
) -> Mapping[str | None, int]:
    """How many records each group has. With no `keys`, all are in the group None."""
    counts: Counter[str | None] = Counter()

    def totalled(record: Any) -> str | None:
        group = keys.of(record) if keys else None
        for total in totals:
            total.add(group, record)
        return group

    groups = map(keys.of if keys and not totals else totalled, records)
    while batch := list(islice(groups, 1000)):
        counts.update(batch)
        if len(counts) > MAX_GROUPS:
            raise BadQuery(f"There are over {MAX_GROUPS:,} groups. Filter, or use a prefix.")
    notes += [note for total in totals for note in total.notes()]
    if keys and keys.zone and keys.zone.utcoffset(None):
        notes.append(f"The keys are times at {keys.zone_text.strip()}.")
    return counts
