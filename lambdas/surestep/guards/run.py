"""Runs any agent under all the guards, and says how it ended."""

import asyncio
import logging
import threading
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel
from strands import Agent
from strands.agent import AgentResult
from strands.middleware import InvokeModelStage
from strands.types.agent import AgentInput
from strands.types.content import ContentBlock

from surestep.guards.budget import Budget, out_of_time
from surestep.guards.deadline import within
from surestep.guards.defaults import closed_defaults
from surestep.guards.ending import SENTENCES, Ending
from surestep.guards.loop import LoopGuard
from surestep.guards.model_errors import explain
from surestep.guards.pointers import RUN_STORE, MemoryPointers
from surestep.guards.terminal import TerminalStates
from surestep.guards.watch import Watch
from surestep.guards.writes import Writes, providers_of
from surestep.payloads import PayloadStore

logger = logging.getLogger(__name__)


def run_guarded(
    agent: Agent,
    prompt: AgentInput,
    *,
    bucket: str,
    run_id: str,
    turns: int,
    tool_calls: int,
    tokens: int,
    seconds: float,
    invocation_state: dict[str, Any] | None = None,
    stop_after: Sequence[str] = (),
    output: type[BaseModel] | None = None,
    writes: Collection[str] | None = None,
    s3: Any = None,
) -> Ending:
    """Run an agent under all the guards, and say how it ended.

    It returns within `seconds`, and raises for no failure of the model, a tool or a guard. For this
    call the agent runs its tools one at a time, prints nothing, cuts nothing from its conversation,
    and tries a model call up to three times. Turn off the retries of the model's own client.

    Args:
        bucket: Where large results are stored, under `payloads/<run_id>/`.
        turns: With `tool_calls` and `tokens`, the limits of its `Budget`.
        seconds: A call that is stalled by then stays behind on a thread, and may still take
            effect. So read the backend, and do not use that agent again.
        invocation_state: Passed on to the agent.
        stop_after: End the agent after the turn in which one of these tools succeeded.
        output: The structured output to ask for.
        writes: The tools that change things. All but these and `stop_after` then only read.
        s3: An S3 client to use in place of the default.
    """
    store = PayloadStore(bucket, run_id, s3)
    state = {} if invocation_state is None else invocation_state
    watch, cancel = Watch(stop_after), threading.Event()
    loop = LoopGuard(total=None)
    declared = Writes(writes, stop_after)
    budget = Budget(turns=turns, tool_calls=tool_calls, tokens=tokens, seconds=seconds)

    async def invoke() -> AgentResult:
        with closed_defaults(agent):
            defaults = TerminalStates(), loop, MemoryPointers(bucket)
            missing = [guard for guard in defaults if not providers_of(agent, type(guard))]
            for guard in [*missing, budget, watch]:
                agent.hooks.add_hook(guard)
            agent.hooks.add_hook(declared)
            agent.add_middleware(InvokeModelStage, watch.model_call)
            return await agent.invoke_async(
                prompt, invocation_state=state, structured_output_model=output, cancel_signal=cancel
            )

    state[RUN_STORE] = store
    try:
        finished = within(seconds, invoke) if seconds > 0 else None
    finally:
        cancel.set()
        del state[RUN_STORE]

    if finished is None:
        ending = Ending("deadline", str(out_of_time(seconds)))
    elif error := finished.exception():
        if not isinstance(error, Exception | asyncio.CancelledError):
            raise error  # Such as SystemExit, which is meant to get past everything.
        stopped = explain(error)
        logger.warning("The agent stopped: %s", stopped.stop, exc_info=error)
        ending = Ending(stopped.stop, str(stopped))
    else:
        ending = _judge(finished.result(), watch, wants_output=output is not None)
    if ending.stop == "interrupt":
        watch.forget_interrupted_call()
    return replace(
        ending,
        tools=list(watch.tools),
        last_tool_failed=watch.last_tool_failed,
        turns=watch.turns,
        usage=watch.usage(),
    )


def _judge(result: AgentResult, watch: Watch, *, wants_output: bool) -> Ending:
    """Only stops known to be good are good."""
    stop, output = result.stop_reason, result.structured_output
    text = "\n".join(filter(None, map(_text_of, result.message["content"])))
    if stop == "interrupt":
        return Ending(stop, interrupts=list(result.interrupts or []))
    if stop == "end_turn" and watch.written is not None:
        return Ending("stopped_after_write", text=watch.written, output=output)
    if stop in ("end_turn", "tool_use") and output is not None:
        return Ending("structured_output", text=text.strip(), output=output)
    if stop == "model_context_window_exceeded":
        return Ending("context_overflow", SENTENCES["context_overflow"])
    if stop != "end_turn":
        return Ending(stop, SENTENCES.get(stop, f"The model stopped with {stop}."))
    if watch.stopped_by_hook:
        return Ending("stopped_by_hook", "A hook ended the agent before the model was done.", text)
    if wants_output:
        return Ending("no_output", SENTENCES["no_output"])
    if not text.strip():
        return Ending("empty_reply", "The model's reply was empty.")
    return Ending(stop, text=text.strip())


def _text_of(block: ContentBlock) -> str:
    cited = block.get("citationsContent", {}).get("content", [])
    return block.get("text", "") + "".join(part.get("text", "") for part in cited)
