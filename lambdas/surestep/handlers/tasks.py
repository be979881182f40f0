"""What the handlers of the state machine's tasks share."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.aws.settings import Environment
from surestep.aws.tracing import tag_trace
from surestep.aws.world import world_of
from surestep.core.routes import TASKS_OF
from surestep.engine.tasks import run_task
from surestep.observability import logger, tags

Event = dict[str, Any]

SECONDS_TO_REPORT = 8


def handle(event: Event, context: LambdaContext, role: str) -> Event:
    """Do the event's task, if it is one of this function's own."""
    if event["task"] not in TASKS_OF[role]:
        raise ValueError(f"This function does not do the task {event['task']}.")
    cursor = event.get("cursor") or {"run_id": event["execution"].rpartition(":")[2]}
    where = {"step": cursor.get("step", 0), "attempt": cursor.get("attempt", 0)}
    logger.append_keys(run_id=cursor["run_id"], **where)
    tag_trace(event["task"], tags(cursor["run_id"], **where))
    seconds = context.get_remaining_time_in_millis() / 1000 - SECONDS_TO_REPORT
    return run_task(world_of(Environment.read()), event, seconds)
