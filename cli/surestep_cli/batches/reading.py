"""Reads JSON Lines, a JSON array or CSV. Whether a request makes sense is its run's to say."""

import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from surestep.batches import lines
from surestep.batches.lines import BadBatch, Line
from surestep_cli.problem import BadInput

SPACE = re.compile(r"\s*")
# Where semicolons part the cells, this is mostly a thousand, and a request model reads it as one.
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
# A spreadsheet's last row would be one more request, for the sum of all the others.
TOTAL = re.compile(r"((sub|grand ?)?totals?|sum)\b", re.IGNORECASE)


def read_batch(path: Path) -> list[Line]:
    try:
        with path.open("rb") as file:
            text = lines.decode(file.read(lines.MAX_FILE_BYTES + 1))
        if path.suffix.lower() in (".csv", ".tsv"):
            return lines.checked(_rows(text))
        is_array = text.lstrip().startswith("[")
        return lines.checked(_elements(text) if is_array else lines.json_lines(text))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    except BadBatch as problem:
        raise BadInput(f"{path}: {problem}.") from None


def _elements(text: str) -> Iterator[Line]:
    """One at a time, so that each has its line."""
    text = io.StringIO(text, newline=None).read().rstrip()

    def after_space(at: int) -> int:
        found = SPACE.match(text, at)
        return found.end() if found else at

    at = after_space(text.index("[") + 1)
    line, counted = 1, 0
    while text[at : at + 1] != "]" or counted:
        line, counted = line + text.count("\n", counted, at), at
        try:
            request, end = lines.DECODER.raw_decode(text, at)
            yield Line.of(line, request)
        except (ValueError, RecursionError) as error:
            where = error.lineno if isinstance(error, json.JSONDecodeError) else line
            raise lines.not_json(where, error) from None
        at = after_space(end)
        if not text.startswith(",", at):
            break
        at = after_space(at + 1)
    if text[at:] != "]":
        line = text.count("\n", 0, at) + 1
        raise BadBatch(f"line {line} needs a comma, or the ] that ends the array and the file")


def _rows(text: str) -> Iterator[Line]:
    """Every cell stays text, which the request model converts. An empty one is left out."""
    first = re.split(r"[\r\n]", text.lstrip(), maxsplit=1)[0]
    delimiter = max(",;\t", key=first.count)
    names: list[str] = []
    for line, cells in _records(text, delimiter):
        if not names:
            names = _header(line, cells)
            continue
        if cells == names:
            raise BadBatch(f"line {line} repeats the header: remove it")
        if TOTAL.match(next(filter(None, cells))):
            raise BadBatch(f"line {line} looks like a total: remove it, or else use JSON Lines")
        if len(cells) != len(names):
            raise BadBatch(
                f"line {line} has {len(cells)} cells and the header has {len(names)}. The first "
                f"line must name the fields, and a cell that holds {delimiter!r} needs quotes"
            )
        request = {name: cell for name, cell in zip(names, cells, strict=True) if cell}
        if "" in request:
            raise BadBatch(f"line {line} has a value under no name: the first line must name it")
        for cell in filter(THOUSANDS.fullmatch, cells if delimiter == ";" else ()):
            raise BadBatch(
                f"line {line}: {cell} may be a decimal or have a mark for thousands. "
                f"Write {cell.replace('.', '')} or {cell}0"
            )
        yield Line.of(line, request)


def _records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those that hold anything, each with the line on which it begins."""
    csv.field_size_limit(lines.MAX_FILE_BYTES)  # A request that is too large is rejected alone.
    stream = io.StringIO(text, newline=None)
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadBatch(f"line {line} is not valid CSV ({error}): check its quotes") from None


def _header(line: int, names: list[str]) -> list[str]:
    named = list(filter(None, names))
    if len(set(named)) < len(named):
        raise BadBatch(f"line {line}, the header, names a field twice")
    return names
