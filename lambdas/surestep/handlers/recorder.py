"""Opens and closes runs. It has no access to the backend."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.handlers.tasks import Event, handle
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: Event, context: LambdaContext) -> Event:
    return handle(event, context, "recorder")
