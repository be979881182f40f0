"""Reads CSV and TSV as people and vendors save them, by what the request model wants."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple

from surestep.batches import request_file
from surestep.batches.columns import Column, Columns
from surestep.batches.request_file import BadBatch, Line
from surestep.engine.requests import plain_name
from surestep_cli.batches.cells import CellReader, UnclearCell
from surestep_cli.batches.totals import Totals

DELIMITERS = ",;\t|"
MAX_LINES_ABOVE = 30
SEP_LINE = re.compile(r'\s*"?sep=([^\r\n"])', re.IGNORECASE).match
BRACKETS = re.compile(r"[(\[\uff08].*")
LIST_MARK = re.compile(r"[,;|\n]")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Field:
    """A key of the request, and the columns that give it."""

    key: str
    column: Column
    places: list[int]
    reader: CellReader

    def value_in(self, row: Row) -> Any:
        """None if its cells are empty, so that the field takes its default."""
        values = [self._read(row, cell) for place in self.places if (cell := row.cells[place])]
        if not values:
            return [] if self.column.is_list and self.column.required else None
        if len(self.places) > 1:
            return values
        (value,) = values
        if not self.column.is_list:
            return value
        if value.startswith("[") and value.endswith("]"):
            try:
                return request_file.DECODER.decode(value)
            except (ValueError, RecursionError):
                raise self._unclear(row, value, "is not a list in valid JSON") from None
        if LIST_MARK.search(row.cells[self.places[0]]):
            remedy = 'Repeat the column for each item, or write it like ["a", "b"]'
            raise self._unclear(row, value, f"may be one item or several. {remedy}")
        return values

    def _read(self, row: Row, cell: str) -> str:
        try:
            return self.reader.read(cell)
        except UnclearCell as why:
            raise self._unclear(row, cell, str(why)) from None

    def _unclear(self, row: Row, cell: str, why: str) -> BadBatch:
        return BadBatch(f"line {row.line}, {self.key}: {cell[:60]} {why}")


def requests_in(text: str, columns: Columns) -> Iterator[Line]:
    """Every cell stays text, which the request model converts. An empty one is left out."""
    # A request that is too large is rejected alone.
    csv.field_size_limit(request_file.MAX_FILE_BYTES)
    delimiter, start = _find_header(text, columns)
    header, *rows = _rows(text, delimiter, start, strict=True)
    _check_above(text, delimiter, header, columns)
    _check_dropped(header, columns)
    fields, totals = _fields(header, rows, delimiter, columns), Totals()
    unnamed = [place for place, name in enumerate(header.cells) if not name]
    names = sorted(header.cells)
    for row in rows:
        if len(row.cells) != len(names):
            raise BadBatch(
                f"line {row.line} has {len(row.cells)} cells and the header, on line "
                f"{header.line}, has {len(names)}. Remove it if it is no request, and put quotes "
                f"round a cell that holds {delimiter!r}"
            )
        if row.cells == header.cells and len(names) > 1:  # Two exports were put together.
            continue
        if sorted(row.cells) == names:
            raise BadBatch(f"line {row.line} repeats the header: remove it")
        if totals.is_one(row.cells, is_last=row is rows[-1]):
            raise BadBatch(f"line {row.line} looks like a total: remove it, or else use JSON Lines")
        # It may be the rest of a cell that had no quotes, so it is never dropped.
        if any(row.cells[place] for place in unnamed):
            raise BadBatch(f"line {row.line} has a value under no name: the header must name it")
        values = {field.key: field.value_in(row) for field in fields}
        yield Line.of(row.line, {key: value for key, value in values.items() if value is not None})


def _rows(text: str, delimiter: str, start: int = 1, *, strict: bool = False) -> Iterator[Row]:
    """Those that hold anything, from this line on."""
    stream = islice(io.StringIO(text, newline=None), start - 1, None)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = start
    try:
        for record in reader:
            # Files that were put together have a byte order mark in the middle.
            if any(cells := [cell.strip().lstrip("\ufeff") for cell in record]):
                yield Row(line, cells)
            line = start + reader.line_num
    except csv.Error as error:
        raise BadBatch(f"line {line} is not valid CSV ({error}): check its quotes") from None


def _top(text: str, delimiter: str) -> list[Row]:
    rows = islice(_rows(text[:1_000_000], delimiter), MAX_LINES_ABOVE)
    return list(rows)[1:] if SEP_LINE(text) else list(rows)


def _find_header(text: str, columns: Columns) -> tuple[str, int]:
    """The delimiter and the line of the first row that names the most fields."""
    known = {plain_name(key) for column in columns.fields for key in column.keys}
    ranked = []
    for delimiter in sep[1] if (sep := SEP_LINE(text)) else DELIMITERS:
        rows = _top(text, delimiter)
        for row, below in zip_longest(rows, rows[1:]):
            names = [plain_name(cell) for cell in row.cells if cell]
            # With no fields to look for, it is the first row that is more than a title.
            starts_table = len(names) > 1 and bool(below) and len(below.cells) > 1
            score = len(known.intersection(names)) if known else starts_table
            ranked.append(((score, -row.line, len(row.cells)), delimiter, row.line))
    if not ranked:
        raise BadBatch("it has no header, and holds no request")
    (score, *_), delimiter, line = max(ranked, key=itemgetter(0))
    if known and not score:
        wanted = ", ".join(column.keys[0] for column in columns.fields)
        raise BadBatch(f"no line near the top is a header that names any of these: {wanted}")
    return delimiter, line


def _check_above(text: str, delimiter: str, header: Row, columns: Columns) -> None:
    """Titles are passed over. A request, as after a sort that moved the header, must not be."""
    width = sum(map(bool, header.cells))
    named = [_column_for(name, columns) for name in header.cells]
    above = {row.line: row.cells for row in _top(text, delimiter) if row.line < header.line}
    line = header.line - 1
    while line in above:  # An empty line sets what is above it apart from the table.
        cells = above[line]
        if len(cells) == len(named) and sum(map(bool, cells)) >= min(2, width):
            pairs = zip(named, cells, strict=True)
            if all(_could_be(column, cell) for column, cell in pairs if column):
                raise BadBatch(
                    f"line {line} is above the header, and may be a request: move it, or remove it"
                )
        line -= 1


def _could_be(column: Column, cell: str) -> bool:
    if not cell:
        return column.is_list or not column.required
    return column.holds in ("text", "anything") or any(map(str.isdigit, cell))


def _column_for(heading: str, columns: Columns) -> Column | None:
    exact = [column for column in columns.fields if heading in column.keys]
    alike = [one for one in columns.fields if plain_name(heading) in map(plain_name, one.keys)]
    if not exact and len(alike) > 1:
        names = " or ".join(column.keys[0] for column in alike)
        raise BadBatch(f"the header's {heading} may be {names}: write it exactly")
    # `Labels.1` and `Labels[2]` are more items of a list.
    stem = plain_name(heading).rstrip("0123456789")
    lists = [one for one in columns.fields if one.is_list and stem in map(plain_name, one.keys)]
    return next(iter(exact or alike or lists), None) if heading else None


def _check_dropped(header: Row, columns: Columns) -> None:
    """`Amount (cents)` is not simply `amount`, and to drop it would give that field its default."""
    given = [_column_for(heading, columns) for heading in header.cells]
    for heading, column in zip(header.cells, given, strict=True):
        meant = not column and _column_for(BRACKETS.sub("", heading), columns)
        if meant and meant not in given:
            raise BadBatch(
                f"line {header.line}, the header, has {heading} and no {meant.keys[0]}. "
                "If they are the same, rename the column, and if not, remove it"
            )


def _fields(header: Row, rows: list[Row], delimiter: str, columns: Columns) -> list[Field]:
    fields: dict[str, Field] = {}

    def cells_like(column: Column) -> list[str]:
        """One program wrote the file, so its numbers are written in one way, and its dates too."""
        kinds = ("time",) if column.holds == "time" else ("number", "integer")
        places = [n for one in fields.values() if one.column.holds in kinds for n in one.places]
        return [row.cells[n] for row in rows if len(row.cells) == len(header.cells) for n in places]

    for place, heading in enumerate(header.cells):
        column = _column_for(heading, columns)
        if not heading or (not column and columns.drops_others):
            continue
        column = column or Column(keys=[heading])
        key = heading if heading in column.keys else column.keys[0]
        reader = CellReader(column, delimiter, partial(cells_like, column))
        field = fields.setdefault(column.keys[0], Field(key, column, [], reader))
        if field.places and not column.is_list and (column.choices or column.holds != "anything"):
            raise BadBatch(f"line {header.line}, the header, names a field twice: {key} is no list")
        field.places.append(place)
    return list(fields.values())
