"""Undoes a step, under a role of its own."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.handlers.tasks import Event, handle
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: Event, context: LambdaContext) -> Event:
    return handle(event, context, "undoer")
