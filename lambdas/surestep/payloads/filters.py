"""Decides whether a record passes a filter, or refuses where that cannot be known."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from surestep.payloads.errors import BadQuery
from surestep.payloads.fields import getter
from surestep.payloads.scale import Scale, is_version
from surestep.payloads.values import (
    MONEY,
    NO_OFFSET,
    OFFSET,
    PLAIN_NUMBER,
    Kind,
    Reading,
    read,
    shown,
    text_of,
)

RANGES = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_TIMES = (Kind.TIME, Kind.CLOCK)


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
            return _range(self, decimal_mark)
        if self.op == "contains":
            get, part = getter(self.field), text_of(self.value).casefold()
            return lambda r: (found := get(r)) is not None and part in text_of(found).casefold()
        return _Equality(self, decimal_mark).passes


def passing(
    records: Iterable[Any], where: list[Filter], decimal_mark: str | None, notes: list[str]
) -> Iterator[Any]:
    """The records that pass every filter. `notes` is added to when the last has been read."""
    equalities = []
    # Ranges come last, so that another filter can take out what they would refuse.
    for test in sorted(where, key=lambda test: test.op in RANGES):
        if test.op in ("eq", "ne"):
            equalities.append(_Equality(test, decimal_mark))
            records = filter(equalities[-1].passes, records)
        else:
            records = filter(test.matcher(decimal_mark), records)
    yield from records
    for equality in equalities:
        notes += equality.finish()


def _range(test: Filter, decimal_mark: str | None) -> Callable[[Any], bool]:
    get, compare, bound = getter(test.field), RANGES[test.op], read(test.value)
    scale = Scale(test.field, decimal_mark)
    fits = False

    def within(record: Any) -> bool:
        nonlocal fits
        value = get(record)
        if fits and bound.kind is Kind.NUMBER:
            key = scale.key(value)
            return key is not None and bool(compare(key, bound.key))
        found = scale.read(value)
        if found.kind is Kind.BLANK:
            return False
        if not fits:
            _check_bound(test, bound, scale, value)
            fits = True
        if found.kind is Kind.TIME:
            _check_times(test, bound, found, value)
        return bool(compare(found.key, bound.key))

    return within


def _check_bound(test: Filter, bound: Reading, scale: Scale, value: Any) -> None:
    if scale.kind in (Kind.TEXT, Kind.BOOLEAN):
        remedy = f"{test.op} is for numbers and times. Use eq, ne or contains."
        raise scale.refusal(value, scale.kind.value, remedy)
    # "Over 500" is plain among dollars, and not among values such as 5k or 5%.
    same_unit = bound.unit == scale.unit or (not bound.unit and MONEY(scale.unit))
    if bound.kind is not scale.kind or not same_unit:
        how = "in plain digits" if bound.kind is Kind.AMBIGUOUS else f"like {shown(value)}"
        remedy = f"{shown(test.value)} cannot be compared with it. Write the value {how}."
        raise scale.refusal(value, scale.kind.value, remedy)


def _check_times(test: Filter, bound: Reading, found: Reading, value: Any) -> None:
    """Raises BadQuery where the answer depends on what was left unsaid: a zone, or an hour."""
    if bound.style != found.style and {bound.style, found.style} == {NO_OFFSET, OFFSET}:
        problem = f"only one of them has a UTC offset. Write the value like {shown(value)}."
    elif bound.end == found.end:
        return
    elif test.op in ("gte", "lt") and found.key >= bound.key:
        return  # From the start of a day, or before it, has one meaning.
    elif bound.end and bound.key <= found.key < bound.end:
        last = f"{bound.end[0]:%Y-%m-%d}"
        problem = (
            f"the value is a whole day or month. Use gte or lt with {bound.key[0]:%Y-%m-%d} for"
            f" its start, or with {last} for its end."
        )
    elif found.end and found.key <= bound.key < found.end:
        problem = f"the field has whole days or months. Write the value like {shown(value)}."
    else:
        return
    both = f"{shown(test.value)} cannot be compared with {shown(value)} in {shown(test.field)}"
    raise BadQuery(f"{both}: {problem}")


class _Equality:
    """`eq` and `ne`. It remembers a near miss, so that a wrong spelling is not a count of 0."""

    def __init__(self, test: Filter, decimal_mark: str | None) -> None:
        self.decimal_mark = decimal_mark or "."
        self.test, self.get, self.wanted = test, getter(test.field), read(test.value)
        self.text = text_of(test.value)
        self.folded = self.text.strip().casefold()
        self.negated = test.op == "ne"
        self.words = self.wanted.kind in (Kind.TEXT, Kind.BLANK)
        self.matched = self.comparable = False
        self.near: Any = None
        self.unlike: Any = None

    def passes(self, record: Any) -> bool:
        value = self.get(record)
        if type(value) is str and value == self.text:
            equal = True
        elif type(value) is str and self.words:
            equal = False
            if value.strip().casefold() == self.folded:
                self.near = value
        else:
            equal = self._equal(value)
        if equal:
            self.matched = True
        return equal is not self.negated

    def _equal(self, value: Any) -> bool:
        if value is None:
            if self.folded in ("null", "none"):
                self.near = ""
            return not self.text
        wanted = self.wanted
        if type(value) is int and wanted.kind is Kind.NUMBER and not wanted.unit:
            return bool(value == wanted.key)
        found = read(value, self.decimal_mark)
        if found.kind is Kind.BOOLEAN:
            if self.folded in (("1", "yes") if value else ("0", "no")):
                self.near = value
            return text_of(value) == self.folded
        if found.kind is wanted.kind and found.kind in _TIMES:
            self.comparable = True
            if found.kind is Kind.TIME:
                _check_times(self.test, wanted, found, value)
            return bool(found.key == wanted.key)
        if found.kind is Kind.NUMBER and self._is_the_number(found):
            if found.unit == wanted.unit and self._counts_as_a_number(value):
                return True
            self.near = value
        elif text_of(value) == self.text:
            return True
        elif found.kind is Kind.NESTED or text_of(value).strip().casefold() == self.folded:
            self.near = value
        elif found.kind is not Kind.BLANK and (found.kind in _TIMES or wanted.kind in _TIMES):
            self.unlike = value
        return False

    def _is_the_number(self, found: Reading) -> bool:
        wanted = read(self.text, ".") if self.wanted.kind is Kind.AMBIGUOUS else self.wanted
        return wanted.kind is Kind.NUMBER and bool(found.key == wanted.key)

    def _counts_as_a_number(self, value: Any) -> bool:
        """Two texts are equal only letter for letter: 1.10 is not 1.1, nor 007 the code 7."""
        if not isinstance(value, str):
            return self.wanted.kind is Kind.NUMBER
        if isinstance(self.test.value, str) or is_version(self.test.field, value):
            return False
        padded = value.startswith("0") and value[1:2].isdigit()
        return bool(PLAIN_NUMBER(value)) and not padded

    def finish(self) -> list[str]:
        """A note if some near misses were left out. Raises BadQuery if there was nothing else."""
        field, value = shown(self.test.field), shown(self.text)
        if self.near is None:
            if self.unlike is None or self.matched or self.comparable:
                return []
            example = shown(self.unlike)
            raise BadQuery(f"{value} is not written as {field} is. Write it like {example}.")
        if isinstance(self.near, dict | list):
            remedy = "Name a part of it after a dot, or give a list's name as each."
        elif self.matched and self.wanted.kind is Kind.NUMBER:
            remedy = "To compare them as numbers, use gte and lte."
        else:
            remedy = "If you mean that, write it so."
        if self.matched:
            return [f"{field} also holds {shown(self.near)}, which is not {value}. {remedy}"]
        raise BadQuery(f"No {field} is exactly {value}, but one is {shown(self.near)}. {remedy}")
