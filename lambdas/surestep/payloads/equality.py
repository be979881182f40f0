"""Decides `eq` and `ne`, and notices a value that was nearly the one asked for."""

import unicodedata
from decimal import Decimal
from typing import Any

from surestep.payloads.errors import BadQuery
from surestep.payloads.fields import getter
from surestep.payloads.ranges import check_times
from surestep.payloads.scale import is_version
from surestep.payloads.values import PLAIN_NUMBER, Kind, Reading, read, shown, text_of

_TIMES = (Kind.TIME, Kind.CLOCK)


def _folded(text: str) -> str:
    """The text without what a reader would overlook."""
    return unicodedata.normalize("NFKC", text).strip(" \t\r\n.").casefold()


class Equality:
    """`eq` and `ne`. It remembers a near miss, so that a wrong spelling is not a count of 0."""

    def __init__(self, field: str, op: str, given: Any, decimal_mark: str | None) -> None:
        self.decimal_mark = decimal_mark or "."
        self.field, self.op, self.given = field, op, given
        self.get, self.wanted = getter(field), read(given)
        self.text = text_of(given)
        self.folded = _folded(self.text)
        self.negated = op == "ne"
        self.words = self.wanted.kind in (Kind.TEXT, Kind.BLANK, Kind.UNREADABLE)
        self.matched = False
        # Whether the field has held anything that the value could have been equal to.
        self.comparable = False
        # A value that nearly matched, and a time where none was wanted or the reverse.
        self.near: Any = None
        self.unlike: Any = None
        self._told_apart: set[str] = set()

    def passes(self, record: Any) -> bool:
        """Raises BadQuery for a time that may or may not be the one wanted."""
        value = self.get(record)
        is_text = type(value) is str
        if is_text and value in self._told_apart:
            return self.negated
        if (is_text and value == self.text) or self._equal(value):
            self.matched = True
            return not self.negated
        # A field of few values, such as a level, then needs one close look at each.
        if is_text and len(self._told_apart) < 1000 and len(value) < 100:
            self._told_apart.add(value)
        return self.negated

    def _equal(self, value: Any) -> bool:
        if value is None:
            if self.folded in ("null", "none"):
                self.near = ""
            return not self.text
        if self.words and self.comparable and type(value) is str:
            if _folded(value) == self.folded:
                self.near = value
            return False
        if self.wanted.kind is Kind.NUMBER and self.comparable and self._is_another_number(value):
            return False
        return self._equal_once_read(value)

    def _equal_once_read(self, value: Any) -> bool:
        found, wanted = read(value, self.decimal_mark), self.wanted
        timed = found.kind in _TIMES or wanted.kind in _TIMES
        if found.kind is not Kind.BLANK and (found.kind is wanted.kind or not timed):
            self.comparable = True
        elif found.kind is not Kind.BLANK and self.text:
            self.unlike = value
        if found.kind is Kind.BOOLEAN:
            if self.folded in (("1", "yes") if value else ("0", "no")):
                self.near = value
            return text_of(value) == self.folded
        if found.kind is wanted.kind and found.kind in _TIMES:
            if found.kind is Kind.TIME:
                check_times(self.field, self.op, self.given, wanted, found, value)
            return bool(found.key == wanted.key)
        if found.kind is Kind.NUMBER and self._is_the_number(found):
            if found.unit == wanted.unit and self._counts_as_a_number(value):
                return True
            self.near = value
        elif text_of(value) == self.text:
            return True
        elif found.kind is Kind.NESTED or _folded(text_of(value)) == self.folded:
            self.near = value
        return False

    def _is_another_number(self, value: Any) -> bool:
        """The usual case, which needs no close look."""
        digits = type(value) is str and self.decimal_mark == "." and PLAIN_NUMBER(value)
        return bool((digits or type(value) is int) and Decimal(value) != self.wanted.key)

    def _is_the_number(self, found: Reading) -> bool:
        wanted = read(self.text, ".") if self.wanted.kind is Kind.AMBIGUOUS else self.wanted
        return wanted.kind is Kind.NUMBER and bool(found.key == wanted.key)

    def _counts_as_a_number(self, value: Any) -> bool:
        """Two texts are equal only letter for letter: 1.10 is not 1.1, nor 007 the code 7."""
        if not isinstance(value, str):
            return self.wanted.kind is Kind.NUMBER
        if is_version(self.field, value):
            return False
        if isinstance(self.given, str):
            # A model can only send text, and asks for a price of 99.00 as "99".
            return value == f"{self.text}.00" or self.text == f"{value}.00"
        padded = value.startswith("0") and value[1:2].isdigit()
        return bool(PLAIN_NUMBER(value)) and not padded

    def finish(self) -> list[str]:
        """Notes on what did not match. Raises BadQuery if there was only a near miss."""
        field, value = shown(self.field), shown(self.text)
        if self.near is None and self.unlike is None:
            # A value that a model made up would otherwise look like a true count of none.
            example = min(self._told_apart, default=None)
            unmet = example is not None and not self.matched and not self.negated
            return [f"No {field} is {value}; one is {shown(example)}."] if unmet else []
        if self.near is None:
            example = shown(self.unlike)
            if self.matched or self.comparable:
                return [f"{field} also holds {example}, which is not written as {value} is."]
            raise BadQuery(f"{value} is not written as {field} is. Write it like {example}.")
        if isinstance(self.near, dict | list):
            remedy = "Name a part of it after a dot, or give a list's name as each."
        elif self.matched and self.wanted.kind is Kind.NUMBER:
            remedy = "To compare them as numbers, use gte and lte."
        else:
            remedy = f"If you mean that, ask again with the value {shown(self.near)}."
        if self.matched:
            return [f"{field} also holds {shown(self.near)}, which is not {value}. {remedy}"]
        raise BadQuery(f"No {field} is exactly {value}, but one is {shown(self.near)}. {remedy}")
