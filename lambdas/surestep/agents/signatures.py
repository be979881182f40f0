"""Tells whether two calls are the same write, however the model spelt their arguments."""

import hashlib
import json
from decimal import Decimal, InvalidOperation
from typing import Any

from surestep.guards.schemas import plain

# What pydantic takes for a boolean.
_TRUE, _FALSE = {"1", "on", "t", "true", "y", "yes"}, {"0", "off", "f", "false", "n", "no"}


def signature(tool: str, arguments: Any, schema: dict[str, Any]) -> str:
    call = json.dumps([tool, _as_validated(arguments, plain(schema))], sort_keys=True)
    return hashlib.sha256(call.encode()).hexdigest()[:32]


def _as_validated(value: Any, schema: Any) -> Any:
    """With no argument that the tool ignores or has as its default, and numbers in one form."""
    options = (
        [schema, *schema.get("anyOf", []), *schema.get("oneOf", [])]
        if isinstance(schema, dict)
        else []
    )
    if isinstance(value, dict):
        known = {name: s for option in options for name, s in option.get("properties", {}).items()}
        given = {name: _as_validated(item, known.get(name)) for name, item in value.items()}
        return {
            name: item
            for name, item in given.items()
            if (name in known or not known) and item != _default(known.get(name))
        }
    if isinstance(value, list):
        items = next((option["items"] for option in options if "items" in option), None)
        return [_as_validated(item, items) for item in value]
    types, text = str([option.get("type") for option in options]), str(value).strip().lower()
    if "boolean" in types and text in _TRUE | _FALSE:
        return text in _TRUE
    if "integer" in types or "number" in types:
        try:
            return (
                str(Decimal(text).as_integer_ratio())
                if len(text) < 100 and "e" not in text
                else text
            )
        except (InvalidOperation, ValueError, OverflowError):
            return value
    return value


def _default(schema: Any) -> Any:
    has_one = isinstance(schema, dict) and schema.get("default") is not None
    return _as_validated(schema["default"], schema) if has_one else None
