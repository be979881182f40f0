"""A second opinion on which records pass a filter.

The writer counts with `surestep.payloads`. None of its comparisons is used here, on purpose: a
check that ran the same code would agree with the same mistake. This knows less than a query does,
and where that makes the two differ, the finding is refused.
"""

import json
import operator
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from surestep.payloads import Filter

RANGES: dict[str, Callable[[Any, Any], bool]] = {
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
}

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[+-]?\d{1,3})?", re.ASCII).fullmatch
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]|$)").match


def matcher(test: Filter) -> Callable[[Any], bool]:
    """A test of one record. A value that is missing, or of another kind, is in no range."""
    path, text, wanted = test.field.split("."), _text(test.value), quantity(test.value)

    def passes(record: Any) -> bool:
        value = record[test.field] if test.field in record else _at(record, path)
        if test.op == "contains":
            return value is not None and text.casefold() in _text(value).casefold()
        if wanted is None:
            return test.op not in RANGES and (_text(value) == text) == (test.op == "eq")
        found = quantity(value)
        alike = type(found) is type(wanted)
        if test.op in RANGES:
            return alike and RANGES[test.op](found, wanted)
        # Two texts that only look like one number, such as 1.10 and 1.1, are different.
        both_text = isinstance(value, str) and isinstance(test.value, str)
        if alike and not (both_text and isinstance(found, Decimal)):
            return (found == wanted) == (test.op == "eq")
        return (_text(value).removesuffix(".00") == text.removesuffix(".00")) == (test.op == "eq")

    return passes


def quantity(value: Any) -> Decimal | datetime | None:
    """A plain number or an ISO time, in a form that compares. None for anything else."""
    return _quantity(_text(value).strip())


@lru_cache(maxsize=64)  # Neighbouring records often have one time.
def _quantity(text: str) -> Decimal | datetime | None:
    if _NUMBER(text):
        return Decimal(text)
    if _DATE(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _at(value: Any, path: list[str]) -> Any:
    """A name can hold dots itself, as `log.level` does."""
    if not path:
        return value
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if isinstance(value, dict):
        for size in range(len(path), 0, -1):
            name = ".".join(path[:size])
            if name in value and (found := _at(value[name], path[size:])) is not None:
                return found
    return None


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
