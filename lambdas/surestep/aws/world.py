"""What a task can reach from a Lambda function."""

import os
from functools import cache, partial
from pkgutil import resolve_name
from typing import Any

from surestep import aws_clients
from surestep.aws import executions
from surestep.aws.holds import DynamoHolds
from surestep.aws.ledger import DynamoLedger
from surestep.aws.questions import DynamoQuestions
from surestep.aws.settings import Environment
from surestep.aws.throttling import patiently
from surestep.core.records import RunRecord
from surestep.engine.attempt import Agents
from surestep.engine.world import World, Wrapper
from surestep.observability import count

# Within the recorder's minute.
THROTTLED_SECONDS = 40


def world_of(env: Environment) -> World:
    table = aws_clients.table(env.ledger)
    return World(
        name=env.workflow_name,
        workflow=partial(resolve_name, env.workflow),
        agents=partial(_agents, env.model, env.reply_tokens, env.attempt_seconds),
        limits=env,
        ledger=DynamoLedger(table),
        holds=DynamoHolds(DynamoLedger(table)),
        questions=DynamoQuestions(table, env.workflow_name, env.questions_topic),
        s3=partial(aws_clients.client, "s3"),
        bucket=env.bucket,
        model=env.model,
        is_running=_is_running,
        on_outcome=count,
        wrapper=_chaos(table) if env.chaos else Wrapper(),
    )


def _chaos(table: Any) -> Wrapper:
    # Imported only now: the bundle of a stack without chaos does not hold it.
    from surestep.faults.chaos import Chaos
    from surestep.faults.counts import DynamoCounts

    return Chaos(DynamoCounts(table), die=partial(os._exit, 1))


def _is_running(run: RunRecord, asker: str) -> bool:
    """A run gets only three closing executions, so a throttle should not use one up."""
    machine = executions.machine_of(asker)
    return patiently(lambda: executions.is_running(run, machine), THROTTLED_SECONDS)


@cache
def _agents(model_id: str, reply_tokens: int, attempt_seconds: int) -> Agents:
    """Once for each process, because a Bedrock client is slow to make."""
    from surestep.agents.strands_agents import StrandsAgents, bedrock_model

    return StrandsAgents(partial(bedrock_model, model_id, reply_tokens, attempt_seconds))
