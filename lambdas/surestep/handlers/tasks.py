"""What the handlers of the state machine's tasks share."""

from typing import Any

from aws_lambda_powertools.utilities.parser import parse
from pydantic import BaseModel

from surestep.engine.cursor import Cursor
from surestep.engine.run import Run
from surestep.observability import logger, tags
from surestep.settings import Environment
from surestep.tracing import tag_trace

Event = dict[str, Any]


class Task(BaseModel):
    task: str
    cursor: Cursor
    execution: dict[str, Any] = {}


def begin(event: Event) -> tuple[Task, Run]:
    """Parse the event, put the run id on every log line and the trace, and load the run."""
    task: Task = parse(event, Task)
    where = task.cursor.model_dump(include={"run_id", "step", "attempt"})
    logger.append_keys(**where)
    tag_trace(task.task, tags(**where))
    return task, Run.load(Environment.read(), task.cursor.run_id)
