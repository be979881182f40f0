"""Reads a batch's file, turns its pages and makes its summary. It can start no run."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.aws.settings import Environment
from surestep.batches.plan import plan, turn_page
from surestep.batches.records import Cursor
from surestep.batches.summary import summarise
from surestep.engine.validate import Start
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, object], context: LambdaContext) -> dict[str, object]:
    env = Environment.read()
    if event["task"] == "plan":
        return plan(env, Start.model_validate(event))
    cursor = Cursor.model_validate(event["batch"])
    logger.append_keys(batch=cursor.page.batch)
    if event["task"] == "turn_page":
        return turn_page(env, cursor).model_dump(mode="json")
    # The rest is for the last page, and for joining them all.
    return summarise(env, cursor, seconds=context.get_remaining_time_in_millis() / 1000 / 2)
