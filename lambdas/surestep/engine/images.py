"""Turns a record into what the core compares, and into what people are shown."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from surestep.core.records import Image
from surestep.engine.fingerprint import fingerprint
from surestep.redaction import redact_data
from surestep.values import as_json

MAX_FIELDS = 100
# Of JSON, for a whole image. A verdict's evidence holds 8,000 bytes.
MAX_SHOWN_BYTES = 6_000
# A question passes from state to state.
MAX_ASKED_BYTES = 20_000
MAX_NAME_CHARS = 100
_SHORTEST = 40
_to_json = json.JSONEncoder(ensure_ascii=False).encode


class NotComparable(Exception):
    """The message names a field or a type, and no value."""


def image(record: Mapping[str, Any] | None, fields: Collection[str] | None) -> Image | None:
    """The record's given fields, or all that it has. A missing field is the same as None."""
    if record is None:
        return None
    digests = _digests(record, fields)
    return Image(digests=digests, shown=shown({name: record.get(name) for name in digests}))


def whole_image(record: Mapping[str, Any] | None, fields: Collection[str] | None) -> Image | None:
    """It also shows the fields that are not compared, such as the id of a new record."""
    if record is None:
        return None
    digests = _digests(record, fields)
    first = {name: record[name] for name in digests if name in record}
    return Image(digests=digests, shown=shown({**first, **record}))


def shown(values: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON within the bound. The longest values are cut first, and then the last fields go."""
    text, longest = _encoded(redact_data(as_json(values))), MAX_SHOWN_BYTES
    plain: dict[str, Any] = json.loads(text)
    while len(text) > MAX_SHOWN_BYTES:
        if longest > _SHORTEST:
            longest //= 2
            plain = {name: _cut(value, longest) for name, value in plain.items()}
        else:
            plain = dict(list(plain.items())[: len(plain) * 9 // 10])
        text = _encoded(plain)
    return plain


def in_full(values: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON with nothing cut, for a person who has to agree to all of it."""
    if len(text := _encoded(redact_data(as_json(values)))) > MAX_ASKED_BYTES:
        raise NotComparable(f"an approver can be shown at most {MAX_ASKED_BYTES:,} bytes of a call")
    result: dict[str, Any] = json.loads(text)
    return result


def _cut(value: Any, length: int) -> Any:
    text = value if isinstance(value, str) else _to_json(value)
    return value if len(text) <= length else text[: length - 1] + "…"


def _encoded(value: Any) -> bytes:
    """Half a surrogate pair could not be stored."""
    return _to_json(value).encode(errors="replace")


def _digests(record: Mapping[str, Any], fields: Collection[str] | None) -> dict[str, str]:
    if fields is None:
        fields = [name for name, value in record.items() if value is not None]
    if len(fields) > MAX_FIELDS:
        raise NotComparable(f"at most {MAX_FIELDS} fields can be compared")
    if not all(isinstance(name, str) and len(name) <= MAX_NAME_CHARS for name in fields):
        raise NotComparable(f"a field's name must be text, of up to {MAX_NAME_CHARS} characters")
    return {name: _digest(name, record.get(name)) for name in fields}


def _digest(name: str, value: Any) -> str:
    try:
        return fingerprint(value, only_data=True)
    except TypeError as error:
        raise NotComparable(f"the field {name} cannot be compared: {error}") from None
