"""A job for `run_here`, which has no server to start it and no function to set free."""

import asyncio
import inspect
import json
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError, create_model
from strands.types.tools import ToolSpec

from surestep.engine.context import Context
from surestep.jobs.calling import call_job
from surestep.replies import Reply


class InPlace:
    """It has the schema that the job server would give it, and answers as the worker would."""

    throttled = False

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters: dict[str, Any] = {
            name: (
                Any if given.annotation is given.empty else given.annotation,
                ... if given.default is given.empty else given.default,
            )
            for name, given in inspect.signature(function, eval_str=True).parameters.items()
            if name != "ctx"
        }
        self.function = function
        self.replies: dict[str, str] = {}
        self.arguments = create_model(f"{function.__name__}Arguments", **parameters)
        self.spec: ToolSpec = {
            "name": function.__name__,
            "description": inspect.getdoc(function) or "",
            "inputSchema": {"json": self.arguments.model_json_schema()},
            "annotations": {"readOnlyHint": True},
        }

    async def ask(self, ctx: Context, tool: str, arguments: dict[str, Any]) -> Reply:
        try:
            valid = self.arguments.model_validate(arguments).model_dump(mode="json")
        except ValidationError as error:
            return Reply.failed(str(error), retry=True)
        # As on the server, the same call in the same attempt is the same job.
        if (call := json.dumps(valid, sort_keys=True)) not in self.replies:
            reply = await asyncio.to_thread(call_job, self.function, valid, ctx)
            self.replies[call] = reply.model_dump_json()
        return Reply.model_validate_json(self.replies[call])
