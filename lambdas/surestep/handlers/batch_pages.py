"""Reads a batch's file, turns its pages and makes its summary. It can start no run."""

from surestep.aws.settings import Environment
from surestep.batches.pages import plan, summarise, turn_page
from surestep.batches.records import Cursor
from surestep.engine.validate import Start
from surestep.handlers import Event, LambdaContext, entry_point
from surestep.observability import logger


@entry_point
def handler(event: Event, context: LambdaContext) -> Event:
    env = Environment.read()
    if event["task"] == "plan":
        return plan(env, Start.model_validate(event))
    cursor = Cursor.model_validate(event["batch"])
    logger.append_keys(batch=cursor.page.batch)
    if event["task"] == "turn_page":
        return turn_page(env, cursor)
    # The other half of the time is for finishing the last page, and for joining them all.
    return summarise(env, cursor, seconds=context.get_remaining_time_in_millis() / 1000 / 2)
