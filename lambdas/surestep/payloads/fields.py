"""Finds a field in a record by a name such as `slices.0.origin`, and refuses an unknown name."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from surestep.payloads.errors import BadQuery
from surestep.payloads.values import VALUE, shown

_STEP = re.compile(r'\[(\d+)\]|\[("(?:[^"\\\x00-\x1f]|\\["\\nt])*")\]|([^.[]+|\[)')
_MISSING = object()

Getter = Callable[[Any], Any]


def getter(field: str, missing: Any = None) -> Getter:
    """A function from a record to its field, or to `missing`.

    A key of exactly that name comes first. Then dots reach into objects and lists, whose own keys
    may hold dots. `a["b"]` is always the key `b` inside `a`.
    """
    exact = '["' in field
    steps = _steps(field)

    def get(record: Any) -> Any:
        if isinstance(record, dict):
            if field in record:
                return record[field]
        elif field == VALUE:
            return record
        found = _follow(record, steps, exact)
        return missing if found is _MISSING else found

    return get


def having(records: Iterable[Any], names: Iterable[str]) -> Iterator[Any]:
    """The records. Raises BadQuery at their end if one of the names was in none of them."""
    remaining = iter(records)

    def until_all_are_seen() -> Iterator[Any]:
        unseen = {name: getter(name, _MISSING) for name in names}
        known: dict[str, None] = {}
        count = 0
        for count, record in enumerate(remaining, 1):
            yield record
            unseen = {name: get for name, get in unseen.items() if get(record) is _MISSING}
            if not unseen:
                return
            if count <= 20:
                known |= dict.fromkeys(islice(_dotted_names(record), 200))
        if count:
            raise BadQuery(_unknown_field_message(min(unseen), list(known)))

    return chain(until_all_are_seen(), remaining)


def each_of(records: Iterable[Any], field: str) -> Iterator[Any]:
    """A copy of each record for each item of its list, with the item in the list's place."""
    get, key = getter(field), ".".join(_steps(field))
    for record in having(records, [field]):
        found = get(record)
        for item in found if isinstance(found, list) else [] if found is None else [found]:
            # This serves for a nested list too, since the longest key that fits a name wins.
            yield (record if isinstance(record, dict) else {}) | {key: item}


def _steps(field: str) -> list[str]:
    if "[" not in field:
        return field.split(".")
    found = _STEP.findall(field)
    return [json.loads(quoted) if quoted else index or bare for index, quoted, bare in found]


def _follow(value: Any, steps: list[str], exact: bool) -> Any:
    if not steps:
        return value
    if isinstance(value, dict):
        for taken in range(1 if exact else len(steps), 0, -1):
            key = ".".join(steps[:taken])
            found = _follow(value[key], steps[taken:], exact) if key in value else _MISSING
            if found is not _MISSING:
                return found
    elif isinstance(value, list) and steps[0].isdecimal() and int(steps[0]) < len(value):
        return _follow(value[int(steps[0])], steps[1:], exact)
    return _MISSING


def _dotted_names(value: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(value, dict) and value and len(path) < 5:
        for key, inner in value.items():
            yield from _dotted_names(inner, (*path, str(key)))
    elif isinstance(value, list) and value and len(path) < 5:
        yield from _dotted_names(value[0], (*path, "0"))
    else:
        yield ".".join(path) or VALUE


def _unknown_field_message(name: str, known: list[str]) -> str:
    start = f"No record has the field {shown(name)}."
    for other in known:
        if other.replace(".0.", ".", 1) == name:
            return f"{start} Set each to {shown(other.partition('.0.')[0])}, which is a list."
    closest = difflib.get_close_matches(name[:100], known, n=12, cutoff=0)
    return f"{start} Fields include {', '.join(map(shown, closest))}."
