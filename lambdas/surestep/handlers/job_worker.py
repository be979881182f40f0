"""Runs a job for the jobs state machine."""

from surestep.aws.settings import Environment
from surestep.aws.world import world_of
from surestep.handlers import Event, LambdaContext, entry_point
from surestep.jobs.worker import work


@entry_point
def handler(event: Event, context: LambdaContext) -> None:
    env = Environment.read()
    work(env, world_of(env), event["handle"])
