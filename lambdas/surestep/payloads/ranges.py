"""Decides `lt`, `lte`, `gt` and `gte`, or refuses where the answer cannot be known."""

import operator
from collections.abc import Callable
from typing import Any

from surestep.payloads.currencies import Currencies
from surestep.payloads.errors import BadQuery
from surestep.payloads.fields import getter
from surestep.payloads.scale import Scale
from surestep.payloads.values import (
    MONEY,
    NO_OFFSET,
    OFFSET,
    Kind,
    Reading,
    read,
    shown,
)

RANGES = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}


def in_range(field: str, op: str, given: Any, decimal_mark: str | None) -> Callable[[Any], bool]:
    """A test of one record. It raises BadQuery for a value that it cannot compare."""
    get, compare, bound = getter(field), RANGES[op], read(given)
    scale = Scale(field, decimal_mark)
    scale.check_minor(given)
    fits = False
    # Against a whole day, these two must look closely at a time that falls inside it.
    wary = bound.end is not None and op in ("gt", "lte")

    def within(record: Any) -> bool:
        nonlocal fits
        value = get(record)
        key = scale.familiar_key(value)
        if key is not None and not (wary and bound.key <= key < bound.end):
            return bool(compare(key, bound.key))
        found = scale.read(value)
        if found.kind is Kind.BLANK:
            return False
        if not fits:
            _check_bound(op, given, bound, scale, value)
            fits = True
        if found.kind is Kind.TIME:
            check_times(field, op, given, bound, found, value)
        return bool(compare(found.key, bound.key))

    # Zero is the same amount in every currency.
    if bound.kind is not Kind.NUMBER or bound.key == 0:
        return within
    currencies = Currencies(field)
    return lambda record: within(currencies.check(record))


def _check_bound(op: str, given: Any, bound: Reading, scale: Scale, value: Any) -> None:
    if scale.kind in (Kind.TEXT, Kind.BOOLEAN):
        remedy = f"{op} is for numbers and times. Use eq, ne or contains."
        raise scale.refusal(value, scale.kind.value, remedy)
    # "Over 500" is plain among dollars, and not among values such as 5k or 5%.
    same_unit = bound.unit == scale.unit or (not bound.unit and MONEY(scale.unit))
    if bound.kind is not scale.kind or not same_unit:
        how = "in plain digits" if bound.kind is Kind.AMBIGUOUS else f"like {shown(value)}"
        remedy = f"{shown(given)} cannot be compared with it. Write the value {how}."
        raise scale.refusal(value, scale.kind.value, remedy)


def check_times(
    field: str, op: str, given: Any, bound: Reading, found: Reading, value: Any
) -> None:
    """Raises BadQuery where the answer depends on what was left unsaid: a zone, or an hour."""
    if bound.style != found.style and {bound.style, found.style} == {NO_OFFSET, OFFSET}:
        problem = f"only one of them has a UTC offset. Write the value like {shown(value)}."
    elif bound.end == found.end and (not bound.end or bound.key == found.key):
        return  # Two instants, or the same day.
    elif op in ("gte", "lt") and found.key >= bound.key:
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
    both = f"{shown(given)} cannot be compared with {shown(value)} in {shown(field)}"
    raise BadQuery(f"{both}: {problem}")
