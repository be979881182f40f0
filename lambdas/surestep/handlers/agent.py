"""Runs an AgentWorkflow's agent. It has the model, and cannot write the backend."""

from aws_lambda_powertools.utilities.typing import LambdaContext

import surestep.agents.strands_agents  # noqa: F401  (during init, not in the agent's time)
from surestep.handlers.tasks import Event, handle
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: Event, context: LambdaContext) -> Event:
    return handle(event, context, "agent")
