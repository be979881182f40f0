"""Tells when a backend has only tidied a value, and says how two values differ when it has not."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from dataclasses import is_dataclass
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel

from surestep.values.fingerprint import compared, fingerprint

# Python would cut off a fraction of over six digits, so only zeros may follow those.
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?(Z|[+-]\d\d(:?\d\d)?)")
# A float is rounded to nine decimal places, but keeps from 7 to 15 of its digits.
PLACES, FEWEST_DIGITS, MOST_DIGITS = 9, 7, 15
# What sums that should come to 0 leave over, as in 0.1 + 0.2 - 0.3.
NOISE_AT_ZERO = 1e-11


def meaning_of(value: Any, *, text: bool = True, floats: bool = True, zero: float = 0) -> str:
    """A digest that all the spellings of a value share.

    One moment is the same in any zone, also as ISO text. True is 1, and a nested None is a missing
    key. The options say what else does not count.

    Args:
        text: Outer spaces and Unicode form.
        floats: Rounding noise.
        zero: How small a float must be to count as 0.
    """

    def tidy(one: Any) -> Any:
        match one:
            case Enum():
                return tidy(one.value)
            case str():
                one = unicodedata.normalize("NFC", one).strip() if text else one
                return _as_moment(one) if _MOMENT.fullmatch(one) else one
            case bool():
                return int(one)
            case float() if floats:
                return 0 if abs(one) < zero else without_noise(one)
            case Mapping() | BaseModel():
                return {key: tidy(item) for key, item in dict(one).items() if item is not None}
            case list() | tuple():
                return list(map(tidy, one))
            case Set():
                return {fingerprint(tidy(item)) for item in one}
        return tidy(compared(one)) if is_dataclass(one) else one

    return fingerprint(tidy(value))


def _as_moment(text: str) -> datetime | str:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return text


def without_noise(number: float) -> float:
    if not math.isfinite(number) or number.is_integer():
        return number
    whole_digits = math.floor(math.log10(abs(number))) + 1
    places = min(max(PLACES, FEWEST_DIGITS - whole_digits), MOST_DIGITS - whole_digits)
    return round(number, places)


def is_number(value: Any) -> bool:
    """A boolean is one too."""
    return isinstance(value, int | float | Decimal)


def how_it_differs(expected: Any, found: Any) -> str:
    """Of two values as JSON, in words that hold neither. Empty if they have nothing in common."""
    for differs_so, how, declaration in _TIDYINGS:
        with suppress(TypeError, ValueError, AttributeError, ArithmeticError):
            if differs_so(expected, found):
                return f"{how}; if the backend does that, expect lambda found: {declaration}"
    if (
        isinstance(expected, str)
        and isinstance(found, str)
        and found
        and expected.startswith(found)
    ):
        return "it was cut short"
    return ""


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text)


def _is_masked(expected: str, found: str) -> bool:
    return bool(mask := re.search(r"[*•●xX]{3,}", found)) and expected.endswith(
        re.split(r"[*•●xX]", found[mask.end() if mask else 0 :])[-1].strip(" -")
    )


def _is_rounded(expected: float, found: float) -> bool:
    places = len(str(float(found)).partition(".")[2].rstrip("0"))
    return expected != found and round(expected, places) == found


def _has_no_zone(expected: str, found: str) -> bool:
    wanted, there = map(datetime.fromisoformat, (expected, found))
    return (there.tzinfo is None) != (wanted.tzinfo is None)


# A test of the expected value and the one found, its words, and a function that would accept it.
_TIDYINGS: list[tuple[Callable[[Any, Any], bool], str, str]] = [
    (
        lambda expected, found: expected.casefold() == found.casefold(),
        "only its letter case differs",
        "str(found).casefold() == value.casefold()",
    ),
    (
        lambda expected, found: (
            type(expected) is not type(found) and Decimal(str(expected)) == Decimal(str(found))
        ),
        "one is a number, and the other is that number as text",
        "Decimal(str(found)) == Decimal(str(value))",
    ),
    (_is_rounded, "it was rounded", "found == round(value, places)"),
    (
        lambda expected, found: (
            isinstance(found, list)
            and sorted(map(meaning_of, expected)) == sorted(map(meaning_of, found))
        ),
        "only its order differs",
        "sorted(found) == sorted(value)",
    ),
    (
        lambda expected, found: expected.items() < found.items(),
        "it has more keys",
        "value.items() <= found.items()",
    ),
    (_has_no_zone, "only one of the two times has a zone", "found == value_in_its_zone"),
    (_is_masked, "it is masked", "str(found).endswith(value[-4:])"),
    (
        lambda expected, found: _letters(expected) == _letters(found) != "",
        "only its spaces or punctuation differ",
        "found == tidied(value)",
    ),
]
