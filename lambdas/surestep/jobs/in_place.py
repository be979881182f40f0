"""A job as an ordinary tool, for `run_here`, which has no function to set free by suspending."""

import inspect
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError, create_model
from strands.tools import PythonAgentTool
from strands.types.tools import AgentTool, ToolResult, ToolSpec, ToolUse

from surestep.engine.context import STATE_KEY
from surestep.guards.results import result_of
from surestep.jobs.calling import call_job
from surestep.replies import Reply


def tool_for(function: Callable[..., Any]) -> AgentTool:
    parameters: dict[str, Any] = {
        name: (
            Any if given.annotation is given.empty else given.annotation,
            ... if given.default is given.empty else given.default,
        )
        for name, given in inspect.signature(function, eval_str=True).parameters.items()
        if name != "ctx"
    }
    model = create_model(f"{function.__name__}Arguments", **parameters)

    def call(tool_use: ToolUse, *_: Any, **state: Any) -> ToolResult:
        try:
            arguments = model.model_validate(tool_use["input"]).model_dump(mode="json")
        except ValidationError as error:
            return result_of(tool_use, Reply.failed(str(error), retry=True))
        return result_of(tool_use, call_job(function, arguments, state[STATE_KEY]))

    spec: ToolSpec = {
        "name": function.__name__,
        "description": inspect.getdoc(function) or "",
        "inputSchema": {"json": model.model_json_schema()},
    }
    return PythonAgentTool(function.__name__, spec, call)
