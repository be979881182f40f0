"""Lends an agent's memory to the effect that it called, which another function sends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import ClientError
from pydantic import BaseModel
from strands import Agent
from strands.tools.decorator import DecoratedFunctionTool

from surestep.agents import snapshots
from surestep.agents.effect import Effect
from surestep.agents.memory import Memory, may_keep
from surestep.engine.attempt import Conversing, Progress
from surestep.engine.context import Context
from surestep.engine.contract import ContractError
from surestep.payloads import PAYLOADS


class _AfterTheCall(BaseModel):
    memory: str
    state: dict[str, Any]


def uses_memory(effect: Effect[..., Any], memory: Memory) -> bool:
    return _takes_the_agent(effect) or any(True for _ in memory.own_objects([effect._tool]))


@contextmanager
def lent(
    effect: Effect[..., Any],
    agent: Agent,
    state: dict[str, Any],
    build: Callable[[], Agent],
    ctx: Context,
) -> Iterator[None]:
    """Inside, the agent is as it was at the call. What the tool changes is kept for the agent."""
    takes_the_agent = _takes_the_agent(effect)
    progress = _at_the_call(ctx) if takes_the_agent or may_keep([effect._tool]) else None
    if not (progress and (takes_the_agent or progress.lends_memory)):
        yield
        return
    memory = Memory(agent, build())
    memory.invocation_state = state
    snapshots.resume(agent, progress)
    memory.restore(progress.memory)
    try:
        yield
    finally:
        after = _AfterTheCall(memory=memory.save(), state=snapshots.own_state(agent))
        ctx.s3().put_object(**_place(ctx, ctx.step), Body=after.model_dump_json().encode())
    if memory.problem:
        raise ContractError(memory.problem)


def take_back(agent: Agent, work: Conversing) -> None:
    """Go on from the memory as the last effect's tool left it."""
    progress, ctx = work.progress, work.ctx
    was_lent, progress.lends_memory = progress.lends_memory, False
    if not (was_lent and progress.owed):
        return
    try:
        body = ctx.s3().get_object(**_place(ctx, progress.owed[1]))["Body"].read()
    except ClientError as error:
        if error.response["Error"]["Code"] != "NoSuchKey":
            raise
        return  # The call was never sent, or its function died before the tool returned.
    after = _AfterTheCall.model_validate_json(body)
    progress.memory = after.memory
    snapshots.set_own_state(agent, after.state)


def _at_the_call(ctx: Context) -> Progress:
    calls = [stretch for stretch in ctx.ledger.stretches(ctx.run_id) for _ in stretch.calls]
    return Progress.load(ctx, calls[ctx.step - 1].progress)


def _takes_the_agent(effect: Effect[..., Any]) -> bool:
    if not isinstance(tool := effect._tool, DecoratedFunctionTool):
        return False
    return bool(tool._metadata._context_param) or "agent" in tool._metadata.signature.parameters


def _place(ctx: Context, step: int) -> dict[str, str]:
    return {"Bucket": ctx.bucket, "Key": f"{PAYLOADS}{ctx.run_id}/memory/{step}.json"}
