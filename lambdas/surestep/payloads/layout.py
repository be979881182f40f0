"""Finds the records in a text."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

from surestep.payloads import documents
from surestep.payloads.documents import Found, size_of
from surestep.payloads.tables import BrokenTable, table_in

_OTHER_LISTS = 3
_FEW_WORDS = 500
_OPENING = re.compile(r'(?:\[\s*)?\{\s*"').search
_SPACE = re.compile(r"[\s\ufeff]*")
_LIKE_JSON = re.compile(r"""[\s\ufeff]*(?:\[\s*)?\{\s*["']""").match


class Layout(NamedTuple):
    """The records of a text, and what else a reader should know of it."""

    records: Iterable[Any]
    path: str = ""
    """Where the records are, when they are inside an object."""

    around: Any = None
    """What the text holds besides them."""

    note: str = ""
    """How the text was read, where a count could otherwise mislead."""

    others: tuple[Found, ...] = ()
    """The largest lists of other things."""


def layout_of(text: str) -> Layout:
    """The records that a person would count, in JSON, a table or lines."""
    text = text.removeprefix("\ufeff")
    if (document := parse(text)) is not None:
        return _of_document(document)
    if not _LIKE_JSON(text):
        if introduced := _of_introduced_document(text):
            return introduced
        try:
            if table := table_in(text):
                note = "Titles, totals and footnotes are not records." if table.aside else ""
                if not table.has_figures:
                    note += " The first row was taken as the header."
                return Layout(table.records(), around=table.aside or None, note=note.strip())
        except BrokenTable as error:
            return Layout(_lines(text), note=f"Each line is a record, because {error}.")
    elif parse(text[: text.find("\n", _start(text))]) is None:
        if (several := _documents(text)) is not None:
            return _of_document(several)
        return Layout(_lines(text), note="Each line is a record, because the JSON is not valid.")
    return Layout(_lines(text))


def parse(text: str) -> dict[str, Any] | list[Any] | None:
    """The JSON object or array that the whole text is, if it is one."""
    if not text[:200].lstrip().startswith(("{", "[")):
        return None
    try:
        document: dict[str, Any] | list[Any] = _DECODER.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return None
    return document


def _exact(digits: str) -> float | str:
    """A number that a float would round stays text, which queries read exactly."""
    number = float(digits)
    if repr(number) == digits or Decimal(repr(number)) == Decimal(digits):
        return number
    return digits


_DECODER = json.JSONDecoder(parse_float=_exact)


def _start(text: str, at: int = 0) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _documents(text: str) -> list[Any] | None:
    """Documents one after another, as jq prints them."""
    found, at = [], 0
    while (at := _start(text, at)) < len(text):
        try:
            document, at = _DECODER.raw_decode(text, at)
        except (ValueError, ArithmeticError, RecursionError):
            return None
        found.append(document)
    return found


def _of_document(document: Any) -> Layout:
    lists = list(documents.collections_in(document))
    if lists and not lists[0].path:
        return Layout(*documents.unbatched(lists[0].records))
    size = size_of(_without(document, {found.path for found in lists}))
    if not lists or (size > 1000 and sum(found.size for found in lists) < size / 10):
        # A few tags beside a long text are not what the result is about.
        return _of_wrapped_text(document, size) or Layout([document])
    largest = max(lists, key=lambda found: found.size)
    parts = [found for found in lists if found is largest or documents.belongs(found, largest)]
    if len(parts) == 1:
        records, deeper = documents.unbatched(largest.records)
        path = ".".join(filter(None, [largest.name, deeper]))
    else:
        records, path = documents.joined(parts), ", ".join(found.name for found in parts)
    paths = {found.path for found in parts}
    others = [found for found in lists if found.path not in paths and found.size > 500]
    others.sort(key=lambda found: -found.size)
    note = "What other_lists hold is not among these records." if others else ""
    return Layout(records, path, _without(document, paths), note, tuple(others[:_OTHER_LISTS]))


def _of_introduced_document(text: str) -> Layout | None:
    """JSON with a few words round it, such as "Found 600 rows:" or a Markdown fence."""
    if not (opening := _OPENING(text, 0, _FEW_WORDS)):
        return None
    try:
        document, end = _DECODER.raw_decode(text, opening.start())
    except (ValueError, ArithmeticError, RecursionError):
        return None
    if len(text) - end > _FEW_WORDS or end - opening.start() < 0.9 * len(text):
        return None
    inner = _of_document(document)
    return inner._replace(around=[text[: opening.start()], inner.around, text[end:]])


def _of_wrapped_text(document: dict[str, Any], size: int) -> Layout | None:
    """The records of a text that is nearly all of the object, such as CSV in a reply's data."""
    path, value = tuple[str, ...](), document
    while isinstance(value, dict) and value:
        key = max(value, key=lambda key: size_of(value[key]))
        path, value = (*path, key), value[key]
    if not isinstance(value, str) or size_of(value) < 0.8 * size:
        return None
    if value.count("\n") < 10 and parse(value) is None:
        return None
    inner, around = layout_of(value), _without(document, {path})
    return inner._replace(
        path=".".join(filter(None, [*path, inner.path])),
        around=[around, inner.around] if inner.around else around,
    )


def _without(document: Any, paths: set[tuple[str, ...]]) -> Any:
    if () in paths:
        return "(the records)"
    inside: dict[str, set[tuple[str, ...]]] = {}
    for first, *rest in paths:
        inside.setdefault(first, set()).add(tuple(rest))
    return document | {key: _without(document[key], rests) for key, rests in inside.items()}


def _lines(text: str) -> Iterator[Any]:
    # str.splitlines would copy the whole text, and split on separators that JSON allows.
    ending = "\n" if "\n" in text else "\r"
    start = number = 0
    while start < len(text):
        end = text.find(ending, start)
        end = len(text) if end < 0 else end
        line, start, number = text[start:end].removesuffix("\r"), end + 1, number + 1
        if not line.strip():
            continue
        if (record := parse(line)) is None:
            yield {"line": number, "text": line}
        elif "[" in line:
            yield from documents.page_of(record)
        else:
            yield record
