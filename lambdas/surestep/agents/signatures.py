"""Tells whether two calls are the same write, however the model spelt their arguments."""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from strands.tools.decorator import DecoratedFunctionTool
from strands.types.tools import AgentTool

from surestep.guards.schemas import plain
from surestep.guards.strands_internals import metadata_of
from surestep.values.fingerprint import fingerprint

# What pydantic takes for a boolean.
_TRUE, _FALSE = {"1", "on", "t", "true", "y", "yes"}, {"0", "off", "f", "false", "n", "no"}


def signature(tool: AgentTool, arguments: Any) -> str | None:
    """None if the tool is sure to refuse the arguments without running."""
    if not isinstance(tool, DecoratedFunctionTool):
        schema = plain(tool.tool_spec["inputSchema"]["json"])
        return fingerprint([tool.tool_name, as_its_schema_takes(arguments, schema)])
    try:
        return fingerprint([tool.tool_name, metadata_of(tool).validate_input(arguments)])
    except ValueError:
        return None


def as_its_schema_takes(value: Any, schema: Any) -> Any:
    """For a tool that validates elsewhere, as over MCP: no ignored or default argument, and no
    number or boolean as text."""
    schema = schema if isinstance(schema, dict) else {}
    options = [schema, *schema.get("anyOf", []), *schema.get("oneOf", [])]

    def part(key: str) -> Any:
        return next((option[key] for option in options if key in option), None)

    if isinstance(value, dict):
        if not (known := part("properties")):
            each = part("additionalProperties")
            return {name: as_its_schema_takes(item, each) for name, item in value.items()}
        given = {name: value.get(name, known[name].get("default")) for name in known}
        return {name: as_its_schema_takes(item, known[name]) for name, item in given.items()}
    if isinstance(value, list):
        return [as_its_schema_takes(item, part("items")) for item in value]
    types, text = str([option.get("type") for option in options]), str(value).strip().lower()
    if "boolean" in types and text in _TRUE | _FALSE:
        return text in _TRUE
    if "integer" in types or "number" in types:
        with suppress(InvalidOperation):
            return Decimal(text)
    return value
