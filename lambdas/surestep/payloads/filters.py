"""A query's filters, and the records that pass them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from surestep.payloads.equality import Equality
from surestep.payloads.fields import getter
from surestep.payloads.ranges import RANGES, in_range
from surestep.payloads.values import (
    text_of,
)


class Filter(BaseModel):
    """A test of one field. Reach into nested data with dots: `slices.0.origin`."""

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
            get, part = getter(self.field), text_of(self.value).casefold()
            return lambda r: (found := get(r)) is not None and part in text_of(found).casefold()
        return Equality(self.field, self.op, self.value, decimal_mark).passes


def passing(
    records: Iterable[Any], where: list[Filter], decimal_mark: str | None, notes: list[str]
) -> Iterator[Any]:
    """The records that pass every filter. `notes` is added to when the last has been read."""
    equalities = []
    # Ranges come last, so that another filter can take out what they would refuse.
    for test in sorted(where, key=lambda test: test.op in RANGES):
        if test.op in ("eq", "ne"):
            equalities.append(Equality(test.field, test.op, test.value, decimal_mark))
            records = filter(equalities[-1].passes, records)
        else:
            records = filter(test.matcher(decimal_mark), records)
    yield from records
    for equality in equalities:
        notes += equality.finish()
