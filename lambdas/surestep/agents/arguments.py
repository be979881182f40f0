"""A tool's arguments as the tool will take them, for an effect's functions to be given."""

from decimal import Decimal
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from pydantic import ValidationError
from strands.tools.decorator import DecoratedFunctionTool
from strands.types.tools import AgentTool

from surestep.agents.signatures import as_its_schema_takes
from surestep.guards.schemas import plain
from surestep.replies import Reply
from surestep.values import as_json


class BadArguments(Exception):
    """The tool would not run with them."""

    @property
    def reply(self) -> Reply:
        return Reply.failed(
            f"Nothing was changed. Correct the arguments. {str(self)[:1500]}", retry=True
        )


def argument_names(tool: AgentTool) -> list[str]:
    if isinstance(tool, DecoratedFunctionTool):
        return list(tool._metadata.input_model.model_fields)
    return list(_schema(tool).get("properties", {}))


def valid_arguments(tool: AgentTool, given: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """All of the tool's arguments, validated, and what to send it so that it gets just those."""
    if not isinstance(given, dict):
        raise BadArguments("They are not a JSON object.")
    if isinstance(tool, DecoratedFunctionTool):
        try:
            return tool._metadata.validate_input(given), given
        except ValueError as error:
            raise BadArguments(_problems(error)) from None
    schema = _schema(tool)
    valid = _with_plain_numbers(as_its_schema_takes(as_json(given), schema))
    to_send = _only_those_given(valid, given)
    validator = validator_for(schema, default=Draft202012Validator)(schema)
    if problem := next(validator.iter_errors(to_send), None):
        raise BadArguments(f"{problem.json_path}: {problem.message}")
    return valid, to_send


def _schema(tool: AgentTool) -> dict[str, Any]:
    return plain(tool.tool_spec["inputSchema"]["json"])


def _problems(error: ValueError) -> str:
    """Without the values, which pydantic would quote."""
    if not isinstance(cause := error.__cause__, ValidationError):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in cause.errors())


def _with_plain_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_plain_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_plain_numbers(item) for item in value]
    return as_json(value) if isinstance(value, Decimal) else value


def _only_those_given(valid: Any, given: Any) -> Any:
    """The defaults are the tool's to fill in."""
    if isinstance(valid, dict) and isinstance(given, dict):
        return {k: _only_those_given(item, given[k]) for k, item in valid.items() if k in given}
    if isinstance(valid, list) and isinstance(given, list):
        return list(map(_only_those_given, valid, given))
    return valid
