"""Runs a step's agent. It cannot write verdicts or receipts."""

from aws_lambda_powertools.utilities.typing import LambdaContext

import surestep.agents.strands_agents  # noqa: F401  (during init, not in the attempt's time)
from surestep.handlers.tasks import Event, handle
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: Event, context: LambdaContext) -> Event:
    return handle(event, context, "executor")
