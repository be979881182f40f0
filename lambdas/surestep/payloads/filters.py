"""A query's filters, and the records that pass them."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from surestep.payloads.currencies import may_be_money
from surestep.payloads.equality import Equality
from surestep.payloads.errors import BadQuery
from surestep.payloads.fields import getter
from surestep.payloads.ranges import RANGES, in_range
from surestep.payloads.values import shown, text_of

_DAY_AND_HOUR = re.compile(r"(\d{4}-\d\d-\d\d)([t ])(\d[\d:]*)").fullmatch


class Filter(BaseModel):
    """A test of one field. Reach into nested data with dots: `slices.0.origin`.

    `eq` compares times as instants, numbers by value, and text letter for letter. With "" it finds
    a field that is missing, null or empty. `contains` ignores letter case. The four ranges take
    numbers and times, and refuse text.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    field: str = Field(min_length=1, max_length=1000)
    op: Literal["eq", "ne", "contains", "lt", "lte", "gt", "gte"] = "eq"
    value: str | int | float | bool

    @field_validator("value", mode="before")
    @classmethod
    def _exact(cls, value: Any) -> Any:
        # Left to pydantic, a Decimal would be rounded to a float.
        plain = isinstance(value, str | int | float | dict | list)
        return value if plain else "" if value is None else text_of(value)

    def matcher(self, decimal_mark: str | None = None) -> Callable[[Any], bool]:
        """A test of one record. It raises BadQuery for a value that it cannot compare."""
        if self.op in RANGES:
            return in_range(self.field, self.op, self.value, decimal_mark)
        if self.op == "contains":
            return _containing(self.field, text_of(self.value).casefold())
        return Equality(self.field, self.op, self.value, decimal_mark).passes


def _containing(field: str, part: str) -> Callable[[Any], bool]:
    get, time = getter(field), _DAY_AND_HOUR(part)
    respelled = time and time[1] + (" " if time[2] == "t" else "t") + time[3]

    def contains(record: Any) -> bool:
        if (found := get(record)) is None:
            return False
        text = text_of(found).casefold()
        if respelled and respelled in text and part not in text:
            written = shown(respelled.upper())
            raise BadQuery(f"{shown(field)} has that time as {written}. Use that, or gte and lt.")
        return part in text

    return contains


def passing(
    records: Iterable[Any], where: list[Filter], decimal_mark: str | None, notes: list[str]
) -> Iterator[Any]:
    """The records that pass every filter. `notes` is added to when the last has been read."""
    equalities = []
    # Ranges come last, and those of money last of all, so that another filter can take out what
    # they would refuse.
    for test in sorted(where, key=lambda test: (test.op in RANGES, may_be_money(test.field))):
        if test.op in ("eq", "ne"):
            equalities.append(Equality(test.field, test.op, test.value, decimal_mark))
            records = filter(equalities[-1].passes, records)
        else:
            records = filter(test.matcher(decimal_mark), records)
    yield from records
    for equality in equalities:
        notes += equality.finish()
