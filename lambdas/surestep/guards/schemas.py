"""A tool's schema in the form that Amazon Nova takes, which other models take too."""

from typing import Any

# Nova may ignore a tool that has these at the top of its schema, as MCP and pydantic put them.
_NOT_AT_THE_TOP = {"$schema", "additionalProperties", "description", "title"}
_DEFINITIONS = ("$defs", "definitions")


def plain(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema with each definition written where it is used, and a bare top level."""
    named = {
        f"#/{section}/{name}": definition
        for section in _DEFINITIONS
        for name, definition in schema.get(section, {}).items()
    }
    whole = {key: value for key, value in schema.items() if key not in _DEFINITIONS}
    if named:
        whole = _inlined(whole, named, inside=())
    return {key: value for key, value in whole.items() if key not in _NOT_AT_THE_TOP}


def _inlined(part: Any, named: dict[str, Any], inside: tuple[str, ...]) -> Any:
    if isinstance(part, list):
        return [_inlined(item, named, inside) for item in part]
    if not isinstance(part, dict):
        return part
    name = part.get("$ref")
    if not isinstance(name, str) or name not in named:
        return {key: _inlined(value, named, inside) for key, value in part.items()}
    # A model that holds itself would never end. The tool still validates all of it.
    definition = {"type": "object"} if name in inside else named[name]
    beside = {key: value for key, value in part.items() if key != "$ref"}
    return _inlined(definition | beside, named, (*inside, name))
