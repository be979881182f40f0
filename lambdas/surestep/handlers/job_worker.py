"""Runs a job for the jobs state machine."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.aws.settings import Environment
from surestep.aws.world import world_of
from surestep.jobs.worker import work
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, str], context: LambdaContext) -> None:
    env = Environment.read()
    work(env, world_of(env), event["handle"])
