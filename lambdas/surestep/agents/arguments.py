"""A tool's arguments as the tool will take them, however the model spelt them."""

import math
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from strands.tools.decorator import DecoratedFunctionTool
from strands.types.tools import AgentTool

from surestep.guards.schemas import plain
from surestep.guards.strands_internals import metadata_of
from surestep.replies import Reply
from surestep.values.fingerprint import fingerprint
from surestep.values.plain_json import as_json

# What pydantic takes for a boolean.
_TRUE, _FALSE = {"1", "on", "t", "true", "y", "yes"}, {"0", "off", "f", "false", "n", "no"}


class BadArguments(Exception):
    """The tool would not run with these arguments."""

    @property
    def reply(self) -> Reply:
        return Reply.failed(
            f"Nothing was changed. Correct the arguments. {str(self)[:1500]}", retry=True
        )


def argument_names(tool: AgentTool) -> list[str]:
    if isinstance(tool, DecoratedFunctionTool):
        return list(metadata_of(tool).input_model.model_fields)
    return list(_schema(tool).get("properties", {}))


def valid_arguments(tool: AgentTool, given: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """All of the tool's arguments, validated, and what to send it so that it gets just those."""
    if not isinstance(given, dict):
        raise BadArguments("They are not a JSON object.")
    validate = _by_its_function if isinstance(tool, DecoratedFunctionTool) else _by_its_schema
    valid, to_send = validate(tool, given)
    # No comparison with NaN is true, so it would pass every limit that `approve` or `check` sets.
    if unbounded := [name for name, value in valid.items() if not _is_finite(value)]:
        raise BadArguments(f"{unbounded[0]}: it must be a finite number")
    return valid, to_send


def _by_its_function(tool: Any, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        valid = metadata_of(tool).validate_input(given)
        again = valid if valid == given else metadata_of(tool).validate_input(given)
    except ValueError as error:
        raise BadArguments(_problems(error)) from None
    # A default such as the time or a new id is drawn once, and is then sent like any other value.
    drawn = {name: value for name, value in valid.items() if value != again[name]}
    return valid, given | to_jsonable_python(drawn, by_alias=True, fallback=str)


def _by_its_schema(tool: AgentTool, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """What is valid goes as it is. Only a number or a boolean that came as text is put right."""
    schema, to_send = _schema(tool), as_json(given)
    validator, known = validator_for(schema, Draft202012Validator)(schema), schema.get("properties")
    for name in {problem.path[0] for problem in validator.iter_errors(to_send) if problem.path}:
        if known and name in known and isinstance(to_send[name], str):
            to_send[name] = as_json(_as_schema_takes(to_send[name], known[name]))
    if problem := next(validator.iter_errors(to_send), None):
        raise BadArguments(f"{problem.json_path}: {problem.message}")
    named = {name: to_send.get(name, one.get("default")) for name, one in (known or {}).items()}
    takes_any = not known or tool.tool_spec["inputSchema"]["json"].get("additionalProperties")
    return (to_send | named if takes_any else named), to_send


def _schema(tool: AgentTool) -> dict[str, Any]:
    return plain(tool.tool_spec["inputSchema"]["json"])


def _problems(error: ValueError) -> str:
    """Without the values, which pydantic would quote."""
    if not isinstance(cause := error.__cause__, ValidationError):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in cause.errors())


def _is_finite(value: Any) -> bool:
    if isinstance(value, BaseModel | dict):
        return all(map(_is_finite, dict(value).values()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


def signature(tool: AgentTool, arguments: Any) -> str | None:
    """A digest that equal calls share, or None if the tool would refuse this one unrun."""
    if not isinstance(tool, DecoratedFunctionTool):
        return fingerprint([tool.tool_name, _as_schema_takes(arguments, _schema(tool))])
    try:
        return fingerprint([tool.tool_name, metadata_of(tool).validate_input(arguments)])
    except ValueError:
        return None


def _as_schema_takes(value: Any, schema: Any) -> Any:
    """The value as an MCP server reads it: with defaults, known fields only, and text converted."""
    schema = schema if isinstance(schema, dict) else {}
    options = [schema, *schema.get("anyOf", []), *schema.get("oneOf", [])]

    def part(key: str) -> Any:
        return next((option[key] for option in options if key in option), None)

    if isinstance(value, dict):
        if not (known := part("properties")):
            each = part("additionalProperties")
            return {name: _as_schema_takes(item, each) for name, item in value.items()}
        given = {name: value.get(name, known[name].get("default")) for name in known}
        return {name: _as_schema_takes(item, known[name]) for name, item in given.items()}
    if isinstance(value, list):
        return [_as_schema_takes(item, part("items")) for item in value]
    types, text = str([option.get("type") for option in options]), str(value).strip().lower()
    if "boolean" in types and text in _TRUE | _FALSE:
        return text in _TRUE
    if "integer" in types or "number" in types:
        with suppress(InvalidOperation):
            return Decimal(text)
    return value
