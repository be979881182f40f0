"""What a task can reach from a Lambda function."""

import os
from functools import cache, partial
from pkgutil import resolve_name

from surestep import aws
from surestep.core.records import RunRecord
from surestep.engine.attempt import Agents
from surestep.engine.world import World
from surestep.on_aws import executions
from surestep.on_aws.holds import DynamoHolds
from surestep.on_aws.ledger import DynamoLedger
from surestep.on_aws.metrics import count
from surestep.on_aws.questions import DynamoQuestions
from surestep.on_aws.throttling import patiently
from surestep.settings import Environment
from surestep.wrappers import wrapper_for

# Within the recorder's minute.
THROTTLED_SECONDS = 40


def world_of(env: Environment) -> World:
    table = aws.table(env.ledger)
    return World(
        name=env.workflow_name,
        workflow=partial(resolve_name, env.workflow),
        agents=partial(_agents, env.model, env.reply_tokens, env.attempt_seconds),
        limits=env,
        ledger=DynamoLedger(table),
        holds=DynamoHolds(DynamoLedger(table)),
        questions=DynamoQuestions(table, env.workflow_name, env.questions_topic),
        s3=partial(aws.client, "s3"),
        bucket=env.bucket,
        model=env.model,
        is_running=_is_running,
        on_outcome=count,
        wrapper=wrapper_for(env.chaos, table, die=partial(os._exit, 1)),
    )


def _is_running(run: RunRecord, asker: str) -> bool:
    """A run gets only three closing executions, so a throttle should not use one up."""
    machine = executions.machine_of(asker)
    return patiently(lambda: executions.is_running(run, machine), THROTTLED_SECONDS)


@cache
def _agents(model_id: str, reply_tokens: int, attempt_seconds: int) -> Agents:
    """Once for each process, because a Bedrock client is slow to make."""
    from surestep.agents.strands_agents import StrandsAgents, bedrock_model

    return StrandsAgents(bedrock_model(model_id, reply_tokens, attempt_seconds))
