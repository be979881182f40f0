"""A query's filters, and the records that pass them.

A filter never guesses. Where a comparison has two meanings, or a value was nearly the one asked
for, it raises BadQuery or adds a note, so that a wrong spelling is not taken for a count of 0.
"""

import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from surestep.payloads import values
from surestep.payloads.currencies import Currencies, may_be_money
from surestep.payloads.errors import BadQuery
from surestep.payloads.fields import getter
from surestep.payloads.values import PLAIN_NUMBER, Kind, Reading, Scale, read, shown, text_of

_RANGES = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_TIMES = (Kind.TIME, Kind.CLOCK)
_ONLY_ONE_OFFSET = {values.NO_OFFSET, values.OFFSET}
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
        if self.op in _RANGES:
            return _in_range(self, decimal_mark)
        return _containing(self) if self.op == "contains" else _Equality(self, decimal_mark).passes


def passing(
    records: Iterable[Any], where: list[Filter], decimal_mark: str | None, notes: list[str]
) -> Iterator[Any]:
    """The records that pass every filter. `notes` is added to when the last has been read."""
    equalities = []
    # Ranges come last, and those of money last of all, so that another filter can take out what
    # they would refuse.
    for test in sorted(where, key=lambda test: (test.op in _RANGES, may_be_money(test.field))):
        if test.op in ("eq", "ne"):
            equalities.append(_Equality(test, decimal_mark))
            records = filter(equalities[-1].passes, records)
        else:
            records = filter(test.matcher(decimal_mark), records)
    yield from records
    for equality in equalities:
        notes += equality.finish()


def _containing(test: Filter) -> Callable[[Any], bool]:
    get, part = getter(test.field), text_of(test.value).casefold()
    # A time has either a T or a space after its day, and the wrong one would find nothing.
    time = _DAY_AND_HOUR(part)
    respelled = time and time[1] + (" " if time[2] == "t" else "t") + time[3]

    def contains(record: Any) -> bool:
        if (found := get(record)) is None:
            return False
        text = text_of(found).casefold()
        if respelled and respelled in text and part not in text:
            field, written = shown(test.field), shown(respelled.upper())
            raise BadQuery(f"{field} has that time as {written}. Use that, or gte and lt.")
        return part in text

    return contains


def _in_range(test: Filter, decimal_mark: str | None) -> Callable[[Any], bool]:
    get, compare, bound = getter(test.field), _RANGES[test.op], read(test.value)
    scale, currencies = Scale(test.field, decimal_mark), Currencies(test.field)
    scale.check_not_version(test.value)
    # "After 1 March" is unclear for a time on that day, so such a time cannot take the quick way.
    whole_day = bound.end is not None and test.op in ("gt", "lte")
    # Zero is the same amount in every currency.
    needs_one_currency = bound.kind is Kind.NUMBER and bound.key != 0
    bound_is_checked = False

    def within(record: Any) -> bool:
        nonlocal bound_is_checked
        value = get(currencies.check(record) if needs_one_currency else record)
        key = scale.quick_key(value)
        if key is not None and not (whole_day and bound.key <= key < bound.end):
            return bool(compare(key, bound.key))
        if (found := scale.read(value)).kind is Kind.BLANK:
            return False
        if not bound_is_checked:
            _check_bound(test, bound, scale, value)
            bound_is_checked = True
        if found.kind is Kind.TIME:
            _check_times(test, bound, found, value)
        return bool(compare(found.key, bound.key))

    return within


def _check_bound(test: Filter, bound: Reading, scale: Scale, value: Any) -> None:
    """Raises BadQuery unless the bound is a number or a time of the same kind as the field's."""
    if scale.kind in (Kind.TEXT, Kind.BOOLEAN):
        remedy = f"{test.op} is for numbers and times. Use eq, ne or contains."
        raise scale.refusal(value, scale.kind.value, remedy)
    # "Over 500" is plain among dollars, and not among values such as 5k or 5%.
    same_unit = bound.unit == scale.unit or (not bound.unit and values.MONEY(scale.unit))
    if bound.kind is not scale.kind or not same_unit:
        how = "in plain digits" if bound.kind is Kind.AMBIGUOUS else f"like {shown(value)}"
        remedy = f"{shown(test.value)} cannot be compared with it. Write the value {how}."
        raise scale.refusal(value, scale.kind.value, remedy)


def _check_times(test: Filter, bound: Reading, found: Reading, value: Any) -> None:
    """Raises BadQuery where the answer depends on what was left unsaid: a zone, or an hour."""
    if {bound.style, found.style} == _ONLY_ONE_OFFSET:
        problem = f"only one of them has a UTC offset. Write the value like {shown(value)}."
    elif bound.end == found.end and (not bound.end or bound.key == found.key):
        return  # Two instants, or the same day.
    elif test.op in ("gte", "lt") and found.key >= bound.key:
        return  # From the start of a day, or before it, has one meaning.
    elif bound.end and bound.key <= found.key < bound.end:
        problem = (
            f"the value is a whole day or month. Use gte or lt with {bound.key[0]:%Y-%m-%d} for"
            f" its start, or with {bound.end[0]:%Y-%m-%d} for its end."
        )
    elif found.end and found.key <= bound.key < found.end:
        problem = f"the field has whole days or months. Write the value like {shown(value)}."
    else:
        return
    both = f"{shown(test.value)} cannot be compared with {shown(value)} in {shown(test.field)}"
    raise BadQuery(f"{both}: {problem}")


class _Equality:
    """Decides `eq` and `ne`, and remembers any value that was nearly the one asked for."""

    def __init__(self, test: Filter, decimal_mark: str | None) -> None:
        self.test, self.decimal_mark = test, decimal_mark or "."
        self.get, self.negated = getter(test.field), test.op == "ne"
        self.wanted, self.text = read(test.value), text_of(test.value)
        self.folded, self.as_number = _folded(self.text), read(test.value, ".")
        self.wants_text = self.wanted.kind in (Kind.TEXT, Kind.BLANK, Kind.UNREADABLE)
        self.matched = False
        # Whether the field has held anything that the value could have been equal to.
        self.comparable = False
        # A value that nearly matched, and a time where none was wanted or the reverse.
        self.near_miss: Any = None
        self.other_kind: Any = None
        self.unequal_texts: set[str] = set()

    def passes(self, record: Any) -> bool:
        """Raises BadQuery for a time that may or may not be the one wanted."""
        value = self.get(record)
        is_text = type(value) is str
        if is_text and value in self.unequal_texts:
            return self.negated
        if (is_text and value == self.text) or self._equal(value):
            self.matched = True
            return not self.negated
        # In a field of few values, such as a log's level, each is then looked at only once.
        if is_text and len(self.unequal_texts) < 1000 and len(value) < 100:
            self.unequal_texts.add(value)
        return self.negated

    def _equal(self, value: Any) -> bool:
        """Settles the usual cases, a blank or another word or number, without reading the value."""
        if value is None:
            if self.folded in ("null", "none"):
                self.near_miss = ""
            return not self.text
        if self.wants_text and self.comparable and type(value) is str:
            if _folded(value) == self.folded:
                self.near_miss = value
            return False
        if self.wanted.kind is Kind.NUMBER and self.comparable:
            digits = type(value) is str and self.decimal_mark == "." and PLAIN_NUMBER(value)
            if (digits or type(value) is int) and Decimal(value) != self.wanted.key:
                return False
        return self._equal_once_read(value)

    def _equal_once_read(self, value: Any) -> bool:
        found, wanted = read(value, self.decimal_mark), self.wanted
        timed = found.kind in _TIMES or wanted.kind in _TIMES
        if found.kind is not Kind.BLANK and (found.kind is wanted.kind or not timed):
            self.comparable = True
        elif found.kind is not Kind.BLANK and self.text:
            self.other_kind = value
        if found.kind is Kind.BOOLEAN:
            if self.folded in (("1", "yes") if value else ("0", "no")):
                self.near_miss = value
            return text_of(value) == self.folded
        if found.kind is wanted.kind and timed:
            if found.kind is Kind.TIME:
                _check_times(self.test, wanted, found, value)
            return bool(found.key == wanted.key)
        if found.kind is self.as_number.kind is Kind.NUMBER and found.key == self.as_number.key:
            if found.unit == wanted.unit and self._counts_as_a_number(value):
                return True
            self.near_miss = value
        elif text_of(value) == self.text:
            return True
        elif found.kind is Kind.NESTED or _folded(text_of(value)) == self.folded:
            self.near_miss = value
        return False

    def _counts_as_a_number(self, value: Any) -> bool:
        """Two texts are equal only letter for letter: 1.10 is not 1.1, nor 007 the code 7."""
        if not isinstance(value, str):
            return self.wanted.kind is Kind.NUMBER
        if values.is_version(self.test.field, value):
            return False
        if isinstance(self.test.value, str):
            # A model can only send text, and asks for a price of 99.00 as "99".
            return value == f"{self.text}.00" or self.text == f"{value}.00"
        padded = value.startswith("0") and value[1:2].isdigit()
        return bool(PLAIN_NUMBER(value)) and not padded

    def finish(self) -> list[str]:
        """Notes on what did not match. Raises BadQuery if there was only a near miss."""
        field, value, near = shown(self.test.field), shown(self.text), shown(self.near_miss)
        if self.near_miss is not None:
            remedy = f"If you mean that, ask again with the value {near}."
            if isinstance(self.near_miss, dict | list):
                remedy = values.NAME_A_PART
            elif self.matched and self.wanted.kind is Kind.NUMBER:
                remedy = "To compare them as numbers, use gte and lte."
            if self.matched:
                return [f"{field} also holds {near}, which is not {value}. {remedy}"]
            raise BadQuery(f"No {field} is exactly {value}, but one is {near}. {remedy}")
        if self.other_kind is not None:
            example = shown(self.other_kind)
            if self.matched or self.comparable:
                return [f"{field} also holds {example}, which is not written as {value} is."]
            raise BadQuery(f"{value} is not written as {field} is. Write it like {example}.")
        if self.unequal_texts and not self.matched and not self.negated:
            # A value that a model made up would otherwise look like a true count of none.
            return [f"No {field} is {value}; one is {shown(min(self.unequal_texts))}."]
        return []


def _folded(text: str) -> str:
    """The text without what a reader would overlook: letter case, outer spaces and a full stop."""
    return unicodedata.normalize("NFKC", text).strip(" \t\r\n.").casefold()
