"""Puts the values of one field in order, and refuses those that have no order in common."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal
from typing import Any

from surestep.payloads.errors import BadQuery
from surestep.payloads.values import (
    ISO_TIME,
    PLAIN_NUMBER,
    POINT,
    Kind,
    Reading,
    as_words,
    offset_of,
    read,
    shown,
    times_like,
)

_VERSION = re.compile(
    r"(?:(?<!con)version|release|firmware|(?<![a-z])(?:ver|python|kernel|sdk))s?\W*$", re.IGNORECASE
).search
_EARLY_OR_TENTH = re.compile(r"(\d\d?)\.(?:[1-9]|(10))").fullmatch
_NARROW = "Leave such records out with a ne or contains filter, or use another field."


def is_version(field: str, value: Any) -> bool:
    """1.10 comes after 1.9 as a version and before it as a number. The name may tell which."""
    dotted = isinstance(value, str) and "." in value and PLAIN_NUMBER(value)
    return bool(dotted and _VERSION(field))


class Scale:
    """One query's view of one field. The first value sets the kind and unit of all the others."""

    def __init__(self, field: str, decimal_mark: str | None) -> None:
        self.field, self.decimal_mark = field, decimal_mark
        self.kind, self.unit, self.style = Kind.BLANK, "", ""
        self.blanks = 0
        self._example: Any = None
        self._styled: Any = None
        self._versions = bool(_VERSION(field))
        self._bare = False
        self._like_a_time: Callable[[str], re.Match[str] | None] | None = None
        self._zone = ""
        self._names = False
        self.may_be_versions = not decimal_mark
        self._minors: dict[tuple[str, bool], str] = {}

    def preview(self, values: Iterable[Any]) -> None:
        """Among values that are mostly words, 3M and 1984 are names too."""
        texts = {value for value in values if isinstance(value, str)}
        kinds = [kind for text in texts if (kind := read(text).kind) is not Kind.BLANK]
        self._names = kinds.count(Kind.TEXT) > len(kinds) / 2

    def check_minor(self, value: Any) -> None:
        """Raises BadQuery for 3.9 beside 3.10. Numbers would be 3.90 and 3.10, or 3.9 and 3.1."""
        if self.may_be_versions and type(value) is str and (match := _EARLY_OR_TENTH(value)):
            self._minors[match[1], bool(match[2])] = value
            if other := self._minors.get((match[1], not match[2])):
                raise BadQuery(
                    f"{shown(self.field)} compares {shown(other)} with {shown(value)}, which may be"
                    ' versions. If so, use eq or group_by. If not, set decimal_mark to ".".'
                )

    def key(self, value: Any) -> Any:
        """What to order the value by; None for a blank. Raises BadQuery."""
        key = self.familiar_key(value)
        return self.read(value).key if key is None else key

    def familiar_key(self, value: Any) -> Any:
        """The key of a value written like one already read, as most are; otherwise None."""
        if self._bare:
            if type(value) is str:
                if (match := PLAIN_NUMBER(value)) and (self.style is POINT or not match.lastindex):
                    if len(value) <= 5:
                        self.check_minor(value)
                    return Decimal(value)
            elif type(value) is int:
                return value
        elif self._like_a_time and type(value) is str and (match := self._like_a_time(value)):
            try:
                return datetime.fromisoformat(match[1] + self._zone), (match[2] or "").rstrip("0")
            except ValueError:
                return None
        return None

    def read(self, value: Any) -> Reading:
        """The value's reading, if it can be ordered with those before it. Raises BadQuery."""
        reading = read(value, self.decimal_mark)
        if reading.kind is Kind.BLANK:
            self.blanks += 1
            return reading
        if self._names and isinstance(value, str) and reading.kind is not Kind.TEXT:
            reading = as_words(value.strip())
        elif reading.kind is Kind.NUMBER:
            self.check_minor(value)
        if self._versions and is_version(self.field, value):
            raise self.refusal(value, "a version and not a number", "Use eq, contains or group_by.")
        if reading.key is None:
            raise self.refusal(value, reading.kind.value, self._remedy(reading.kind))
        if self.kind is Kind.BLANK:
            self.kind, self.unit, self._example = reading.kind, reading.unit, value
            bare = self.kind is Kind.NUMBER and not self.unit
            self._bare = bare and self.decimal_mark != ","
        elif reading.kind is not self.kind or reading.unit != self.unit:
            raise self._mixed(self._example, value, "which cannot be compared")
        if reading.style and reading.style != self.style:
            if self.style:
                why = f"one with {self.style} and one with {reading.style}"
                raise self._mixed(self._styled, value, why)
            self.style, self._styled = reading.style, value
        if self.kind is Kind.TIME and not self._like_a_time:
            written = ISO_TIME(str(value))
            if written and written["clock"]:
                self._like_a_time, self._zone = (
                    times_like(written),
                    offset_of(written["zone"] or ""),
                )
        return reading

    def refusal(self, value: Any, what: str, remedy: str) -> BadQuery:
        """The error for a value that stops the query."""
        return BadQuery(f"{shown(self.field)} holds {shown(value)}, which is {what}. {remedy}")

    def _remedy(self, kind: Kind) -> str:
        if kind is Kind.AMBIGUOUS:
            return 'Set decimal_mark to "." if 1,000 is a thousand, or to "," if 1.000 is.'
        if kind is Kind.NESTED:
            return "Name a part of it after a dot, or give a list's name as each."
        return _NARROW

    def _mixed(self, one: Any, other: Any, why: str) -> BadQuery:
        both = f"{shown(one)} and {shown(other)}"
        return BadQuery(f"{shown(self.field)} holds both {both}, {why}. {_NARROW}")
