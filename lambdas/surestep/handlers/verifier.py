"""Reads the backend. It cannot write there, and imports Strands only if the workflow does."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.handlers.tasks import Event, handle
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: Event, context: LambdaContext) -> Event:
    return handle(event, context, "verifier")
