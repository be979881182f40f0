"""Turns a cell, as a spreadsheet or an export writes it, into what a request model reads."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

from surestep.batches.columns import Column
from surestep.payloads.values import COMMA, NO_OFFSET, PLAIN_NUMBER, POINT, Kind, read

# An export puts an apostrophe before what a spreadsheet would take for a formula or a number.
ESCAPED = re.compile(r"'(?:[\t\n]|[' ]*[-+=@|%\uff0d\uff0b\uff1d\uff20]|\d[\d .,/:-]*$)").match
QUOTATION = re.compile(r"'.*[^']'(?!\w)").match
TEXT_FORMULA = re.compile(r'="([^"]*)"').fullmatch
ERROR = re.compile(r"#(?:N/A|NAME\?|(?:REF|VALUE|DIV/0|NUM|NULL|SPILL|ERROR)!|#{3,})").fullmatch
# How a spreadsheet saves a long number, such as a phone's.
ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+[1-9]\d").fullmatch
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}").fullmatch
DAY_AND_MONTH = re.compile(r"(\d\d?)[./-](\d\d?)[./-](\d{4})\b(.*)").fullmatch
SHORT_YEAR = re.compile(r"\d\d?([./-])\d\d?\1\d\d\b").match
# Pydantic would read it as seconds since 1970.
SHORT_NUMBER = re.compile(r"\d{1,8}(?:\.\d+)?").fullmatch


class UnclearCell(Exception):
    """The message goes on from the cell's value, and says what to write."""


class CellReader:
    """Reads one column's cells. Where one has two meanings, `others` of its type may settle it."""

    def __init__(self, column: Column, delimiter: str, others: Callable[[], Iterable[str]]) -> None:
        self._holds, self._choices = column.holds, column.choices
        self._delimiter, self._others = delimiter, others

    def read(self, cell: str) -> str:
        """Raises UnclearCell. What is plainly invalid is left for the request model to refuse."""
        if ERROR(cell):
            raise UnclearCell("is a spreadsheet's error. Put the value there")
        if ROUNDED(cell) and self._holds != "number":
            raise UnclearCell("has lost its digits in a spreadsheet. Export the column as text")
        cell = _unescaped(cell)
        if self._holds in ("number", "integer"):
            return self._number(cell)
        if self._holds == "time":
            return self._time(cell)
        if self._choices and cell not in self._choices:
            alike = [choice for choice in self._choices if choice.casefold() == cell.casefold()]
            return alike[0] if len(alike) == 1 else cell
        if self._holds == "anything" and self._delimiter == ";" and THOUSANDS(cell):
            raise _unclear_number(cell)
        return cell

    def _number(self, cell: str) -> str:
        if PLAIN_NUMBER(cell) and not THOUSANDS(cell):
            return cell
        signed = f"-{cell[:-1]}" if cell.endswith("-") else cell  # As accounting systems write it.
        with_point, with_comma = read(signed, "."), read(signed, ",")
        # To drop a sign such as € or % would change what the number means.
        if with_point.kind is not Kind.NUMBER or with_point.unit:
            return cell
        number = with_point.key
        if number != with_comma.key:
            if self._decimal_marks == {COMMA}:
                number = with_comma.key
            elif self._decimal_marks != {POINT} and not self._is_usually_a_point(cell):
                raise _unclear_number(signed)
        return f"{number:f}"

    def _is_usually_a_point(self, cell: str) -> bool:
        """Spreadsheets that write decimal commas put semicolons between the cells."""
        if self._decimal_marks or self._delimiter == ";":
            return False
        return "." in cell or (self._holds == "integer" and self._delimiter == ",")

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """Those of the cells that can be read in only one way."""
        pairs = ((read(cell, "."), read(cell, ",")) for cell in set(self._others()))
        return {one.style for one, other in pairs if one.style == other.style} & {POINT, COMMA}

    def _time(self, cell: str) -> str:
        if SHORT_NUMBER(cell):
            raise UnclearCell("is a number, where a date belongs. Write it like 2030-03-01")
        if SHORT_YEAR(cell):
            raise UnclearCell("may have the day, month or year first. Write it like 2030-03-01")
        written = cell
        if match := DAY_AND_MONTH(cell):
            day, month, year, clock = match.groups()
            if int(day) != int(month) and len(self._day_places) != 1:
                raise UnclearCell("may have the day or the month first. Write it like 2030-03-01")
            if self._day_places == {2}:
                day, month = month, day
            written = f"{year}-{month:0>2}-{day:0>2}{clock}"
        elif re.match(r"\d{4}-\d\d-\d\d|\d{4}.\d\d$", cell):  # ISO already, or with no day.
            return cell
        found = read(written)
        if found.kind is not Kind.TIME:
            return cell
        moment, fraction = found.key
        if found.end:
            return str(moment.date())
        if found.style == NO_OFFSET:  # `read` has put it on UTC.
            moment = moment.replace(tzinfo=None)
        return str(moment.replace(microsecond=int(f"{fraction:0<6.6}")).isoformat())

    @cached_property
    def _day_places(self) -> set[int]:
        """Whether the first or the second number is ever too large for a month."""
        matches = filter(None, map(DAY_AND_MONTH, set(self._others())))
        return {place for match in matches for place in (1, 2) if int(match[place]) > 12}


def _unescaped(cell: str) -> str:
    if formula := TEXT_FORMULA(cell):
        return formula[1]
    if not ESCAPED(cell):
        return cell
    if QUOTATION(cell):
        raise UnclearCell(
            "starts with an apostrophe that may be an export's escape or a quotation mark. "
            "Remove it, or else use JSON Lines"
        )
    return cell[1:].strip()


def _unclear_number(cell: str) -> UnclearCell:
    whole = re.sub("[.,]", "", cell)
    return UnclearCell(f"may be a decimal or have a mark for thousands. Write {whole} or {cell}0")
