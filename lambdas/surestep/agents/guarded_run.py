"""Runs an agent under the guards, within what is left of its budgets."""

from typing import Any

from strands import Agent
from strands.middleware import ExecuteToolStage
from wrapt import LazyObjectProxy

from surestep.agents.event_loop import on_the_shared_loop
from surestep.core.records import Usage
from surestep.engine.attempt import OutOfTokens, Work
from surestep.engine.context import STATE_KEY
from surestep.guards import Ending, run_guarded
from surestep.observability import tags

# The stops of a reply that may have run into `reply_tokens`.
TOO_LONG = ("max_tokens", "malformed_tool_use")


def ask(
    work: Work, agent: Agent, prompt: Any, used: Usage, turns_used: int, **options: Any
) -> Ending:
    """Runs the agent, and adds what it used to `work`. Raises OutOfTokens if the run has none."""
    run, limits = work.run, work.run.world.limits
    own_left, run_left = tokens_left(work, used)
    agent.trace_attributes |= tags_of(work)
    agent.add_middleware(ExecuteToolStage, on_the_shared_loop)
    ending = run_guarded(
        agent,
        prompt,
        bucket=run.world.bucket,
        # An S3 client adds a tenth of a second to a cold start, and most attempts store nothing.
        s3=LazyObjectProxy(run.world.s3),
        run_id=run.id,
        turns=limits.turns - turns_used,
        tool_calls=limits.tool_calls - used.tool_calls,
        tokens=min(own_left, run_left),
        seconds=work.seconds_left,
        invocation_state={STATE_KEY: work.ctx},
        **options,
    )
    work.usage += Usage(**ending.usage)
    work.tools += ending.tools
    if ending.turns:
        work.progress.pauses_in_a_row = 0
    if ending.stop == "tokens" and run_left <= own_left:
        raise OutOfTokens(f"the run needs more than its {limits.run_tokens:,} tokens")
    return ending


def tokens_left(work: Work, used: Usage) -> tuple[int, int]:
    """What is left of the attempt's tokens, and of the whole run's."""
    run, limits = work.run, work.run.world.limits
    return limits.attempt_tokens - used.tokens, limits.run_tokens - run.tokens - work.usage.tokens


def error_of(work: Work, ending: Ending) -> str:
    tokens = work.run.world.limits.reply_tokens
    limit = f" The setting reply_tokens allows {tokens:,} tokens in a reply."
    return (ending.error or ending.stop) + (limit if ending.stop in TOO_LONG else "")


def tags_of(work: Work) -> dict[str, str]:
    return tags(work.run.id, work.cursor.step, work.cursor.attempt)
