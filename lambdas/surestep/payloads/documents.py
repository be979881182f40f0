"""Finds the records in a JSON document, however they are nested, paged or split."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from surestep.payloads.cells import named
from surestep.payloads.names import VALUE

# Fields added to a record, for what its place in the document said of it.
LIST, KEY, PARENT = "_list", "_key", "_parent"

_DEPTH = 8
_SAMPLE = 50
_PAGING = re.compile(
    r"(scanned|key|total)?_?count|total(_?(pages|items|results))?|page.*|.*(token|cursor|marker)"
    r"|next.*|offset|limit|per_?page|has_?more|is_?truncated|last_?evaluated_?key|meta|links"
    r"|response_?metadata",
    re.IGNORECASE,
).fullmatch


class Found(NamedTuple):
    """Records, and the keys that lead to them."""

    path: tuple[str, ...]
    records: list[Any]
    size: int

    @property
    def name(self) -> str:
        return ".".join(self.path)


def collections_in(document: Any, path: tuple[str, ...] = ()) -> Iterator[Found]:
    """Each list, table or map of records that is not inside another."""
    records = document if isinstance(document, list) else _rearranged(document)
    if records is not None:
        yield Found(path, records, size_of(records) if path else 0)
    elif isinstance(document, dict) and len(path) < _DEPTH:
        for key, value in document.items():
            for found in collections_in(value, (*path, key)):
                yield found._replace(records=named(found.records, document))


def belongs(found: Found, largest: Found) -> bool:
    """Whether a list holds more of what the largest one holds."""
    # Beside a long list of words, a short one is more likely tags than more of the same.
    tags = not _objects(found.records) and found.size < largest.size / 10
    return not tags and _alike(found.records, largest.records)


def joined(parts: list[Found]) -> list[Any]:
    """The records of several lists, each saying which it came from."""
    return [_with(r, {LIST: part.name}) for part in parts for r in unbatched(part.records)[0]]


def unbatched(records: list[Any]) -> tuple[list[Any], str]:
    """The records inside a list of pages or batches, and the path to them; or the list itself."""
    if not records:
        return records, ""
    if all(isinstance(batch, list) and (not batch or _objects(batch)) for batch in records):
        inner = [record for batch in records for record in batch]
        return (inner, "*") if inner else (records, "")
    if not all(isinstance(batch, dict) for batch in records):
        return records, ""
    keys = {key for batch in records for key, value in batch.items() if _objects(value)}
    keys = {key for key in keys if not _PAGING(key)}
    if len(keys) != 1:
        return records, ""
    (key,) = keys
    if not all(isinstance(batch.get(key), list) or not _own(batch, key) for batch in records):
        return records, ""
    own = {name for batch in records for name in _own(batch, key)}
    # An order with its items is a record. A few names, each above many entries, are headings.
    average = sum(len(batch.get(key) or []) for batch in records) / len(records)
    headings = average >= max(10, len(records)) and (len(own) <= 2 or len(records) == 1)
    if own - {KEY} and not headings:
        return records, ""
    inner = []
    for batch in records:
        parent = {PARENT: {name: value for name, value in batch.items() if name != key}}
        inner += [_with(record, parent) if own else record for record in batch.get(key) or []]
    inner, deeper = unbatched(inner)
    return inner, ".".join(filter(None, ["*", key, deeper]))


def page_of(line: Any) -> list[Any]:
    """The records of one line of JSON: those of a page, or the line alone."""
    if isinstance(line, list):
        return line if _objects(line) else [line]
    keys = [key for key in line if not _PAGING(key)]
    if len(keys) == 1 and (line[keys[0]] == [] or _objects(line[keys[0]])):
        return list(line[keys[0]])
    return [line]


def size_of(value: Any) -> int:
    """About how long its JSON is."""
    return len(json.dumps(value))


def _rearranged(value: Any) -> list[Any] | None:
    """The records of an object that holds them by column, or each under its own key."""
    if not isinstance(value, dict) or len(value) < 2:
        return None
    columns = [_column(inner) for inner in value.values()]
    rows = len(columns[0])
    if rows >= 10 and all(len(column) == rows for column in columns):
        # Lists that hold only sentences are logs which happen to be equally long.
        sentences = all(" " in str(cell) for column in columns for cell in column[:_SAMPLE])
        if not sentences:
            return [dict(zip(value, row, strict=True)) for row in zip(*columns, strict=True)]
    if len(value) >= 5 and all(isinstance(inner, dict) for inner in value.values()):
        first, *others = islice(value.values(), _SAMPLE)
        if sum(_alike([first], [other]) for other in others) >= 0.8 * len(others):
            return [_with(inner, {KEY: key}) for key, inner in value.items()]
    return None


def _column(value: Any) -> list[Any]:
    """The cells of a list, or of an object keyed by row number, as pandas writes a column."""
    if isinstance(value, dict) and all(key.isdecimal() for key in value):
        value = list(value.values())
    flat = isinstance(value, list) and not any(isinstance(cell, dict | list) for cell in value)
    return value if flat else []


def _alike(one: list[Any], other: list[Any]) -> bool:
    fields, others = _fields(one), _fields(other)
    return len(fields & others) > (len(fields) + len(others)) / 4


def _fields(records: list[Any]) -> set[Any]:
    sample = records[:_SAMPLE]
    return {name for r in sample for name in (r if isinstance(r, dict) else [type(r)])}


def _objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _own(batch: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in batch.items() if name != key and not _PAGING(name)}


def _with(record: Any, added: dict[str, Any]) -> dict[str, Any]:
    own = record if isinstance(record, dict) else {VALUE: record}
    return own | {name: value for name, value in added.items() if name not in own}
