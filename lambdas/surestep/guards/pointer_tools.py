"""The tools that let a model work through a payload. No answer grows with the payload."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from strands.tools.tools import PythonAgentTool
from strands.types.tools import AgentTool, ToolResult, ToolUse

from surestep.guards.results import result_of
from surestep.payloads import BadQuery, PayloadError, PayloadStore, StorageFailed
from surestep.replies import Reply

ANSWER_BYTES = 8000

# Written out, because generated schemas are longer and use $ref, which Nova does not take.
_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}
_FILTER = {
    "type": "object",
    "properties": {
        "field": _TEXT,
        "op": {"type": "string", "enum": ["eq", "ne", "contains", "lt", "lte", "gt", "gte"]},
        "value": _TEXT,
    },
    "required": ["field", "op", "value"],
}
_QUERY = {
    "sort_by": _TEXT | {"description": "Field; a.b if nested"},
    "descending": {"type": "boolean", "description": "Largest first"},
    "group_by": _TEXT | {"description": "A row per value of this field"},
    "group_prefix": _INTEGER | {"description": "Group by the first N characters"},
    "sum": _TEXT | {"description": "Field to add up"},
    "min": _TEXT | {"description": "Field"},
    "max": _TEXT | {"description": "Field"},
    "mean": _TEXT | {"description": "Field to average"},
    # After the totals: a small model that meets this first invents a filter for every field.
    "where": {"type": "array", "items": _FILTER, "description": "Omit to use all records"},
    "each": _TEXT | {"description": "List field to unnest"},
    "decimal_mark": _TEXT | {"description": "Only if asked"},
    "fields": {"type": "array", "items": _TEXT, "description": "Return only these"},
    "offset": _INTEGER | {"description": "Rows to skip"},
    "limit": _INTEGER | {"description": "Default 10"},
}
_OFFSET = {"offset": _INTEGER | {"description": "Byte to start at"}}


class PointerTool(PythonAgentTool):
    """One of these tools. None of them changes anything."""


class _Read(BaseModel):
    model_config = ConfigDict(extra="forbid")

    offset: int = Field(default=0, ge=0)


def pointer_tools(store: PayloadStore) -> list[AgentTool]:
    def describe_payload(pointer: str, _: dict[str, Any]) -> Reply:
        """Show a stored result's size, fields and first record."""
        internal = {"records_object", "original_object"}
        facts = store.describe(pointer).model_dump(exclude=internal)
        return Reply.success("Described.", {k: v for k, v in facts.items() if v or k == "records"})

    def query_payload(pointer: str, arguments: dict[str, Any]) -> Reply:
        """Filter, sort, count, group or total all records of a stored result."""
        from surestep.payloads import Query  # Most agents never make one.

        # A limit of 0 asks for a bare count. Beside anything but filters, it is a filler.
        if arguments.get("limit") == 0 and arguments.keys() - {"where", "limit"}:
            del arguments["limit"]
        query = Query.model_validate(arguments)
        answer = query.run(store.records(pointer))
        rows = _fitting(answer.rows)
        data = answer.model_dump(include={"matched", "groups"})
        data |= {"rows": rows, "more": answer.more or len(rows) < len(answer.rows)}
        message = "There are no more rows." if query.limit else "Counted. For rows, set limit."
        if data["more"] and rows:
            message, data = "There are more rows.", data | {"next_offset": query.offset + len(rows)}
        return Reply.success(" ".join([message, *answer.notes]), data)

    def read_payload(pointer: str, arguments: dict[str, Any]) -> Reply:
        """Read a page of a stored result's raw text."""
        offset = _Read.model_validate({k: v for k, v in arguments.items() if v}).offset
        page = store.page(pointer, offset, ANSWER_BYTES // 2)  # Room for JSON's escapes.
        return Reply.success("There is more text." if page["more"] else "This is the end.", page)

    return [_tool(describe_payload, {}), _tool(query_payload, _QUERY), _tool(read_payload, _OFFSET)]


def _fitting(rows: list[Any]) -> list[Any]:
    """As many whole rows as fit: a row is never cut."""
    fitting, room = [], ANSWER_BYTES
    for row in rows:
        # Half a surrogate pair is valid in JSON, but cannot be sent on.
        encoded = json.dumps(row, ensure_ascii=False).encode(errors="replace")
        room -= len(encoded) + 1
        if room < 0:
            break
        fitting.append(json.loads(encoded))
    if rows and not fitting:
        raise BadQuery("That row is too large to show. Ask for fewer fields, or use read_payload.")
    return fitting


def _tool(answer: Callable[[str, dict[str, Any]], Reply], properties: dict[str, Any]) -> AgentTool:
    def call(tool_use: ToolUse, *_: Any, **__: Any) -> ToolResult:
        given = tool_use["input"] if isinstance(tool_use["input"], dict) else {}
        arguments = {name: value for name, value in given.items() if value is not None}
        try:
            reply = answer(str(arguments.pop("pointer", "")), arguments)
        except PayloadError as error:
            reply = Reply.failed(str(error), retry=isinstance(error, StorageFailed | BadQuery))
        except ValidationError as error:
            problems = [f"{'.'.join(map(str, e['loc']))} {e['msg']}" for e in error.errors()]
            reply = Reply.failed(f"Correct the arguments: {'; '.join(problems)[:500]}", retry=True)
        return result_of(tool_use, reply)

    name, pointer = answer.__name__, {"pointer": _TEXT | {"description": "ptr_..."}}
    schema = {"type": "object", "properties": pointer | properties, "required": ["pointer"]}
    description = str(answer.__doc__)
    return PointerTool(
        name, {"name": name, "description": description, "inputSchema": {"json": schema}}, call
    )
