"""An effect's call on a plain agent: a run of one step, with no last read and no rollback."""

import asyncio
import contextvars
import math
import secrets
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from surestep.agents.effect_tools import Caller
from surestep.agents.repeats import Call, Sent, SentCalls
from surestep.core import effects
from surestep.core.approval import NOT_APPROVED
from surestep.core.changes import change_of
from surestep.core.cursor import Cursor
from surestep.core.limits import Limits
from surestep.core.questions import Ruled
from surestep.core.records import Intent, Report, RunRecord, Stretch
from surestep.core.routes import RUN, End, Routes
from surestep.core.terms import Next, StepOutcome, StopReason, Task
from surestep.core.verdicts import Found
from surestep.engine.answers import reply_for
from surestep.engine.contract import Step
from surestep.engine.driver import Execution, Json
from surestep.engine.effect_step import EffectStep, Function
from surestep.engine.holds import OF_THIS_PROCESS, Leftover
from surestep.engine.memory import MemoryLedger, MemoryObjects
from surestep.engine.planning import planned_call
from surestep.engine.prepare import queue_for_record
from surestep.engine.run import Run
from surestep.engine.tasks import do_task
from surestep.engine.world import World
from surestep.guards.results import texts_of
from surestep.replies import Reply

ROUTES: Routes = {"Prepare": RUN["Prepare"], **RUN, "Agent": End(), "Choose rollback": End()}
LIMITS = Limits()
NOBODY_TO_ASK = NOT_APPROVED[Ruled.UNASKED]
DECLINED_KEY = "surestep.needed_approval."
CANCELLED = Reply.failed("Nothing was changed: the call was cancelled.")


@dataclass
class _Memory:
    """What is kept for one agent."""

    calls: SentCalls = field(default_factory=SentCalls)
    loop: asyncio.AbstractEventLoop | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def lock_on(self, loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
        """Each invocation of an agent may have a new event loop, and a lock serves only one."""
        if loop is not self.loop:
            self.loop, self.lock = loop, asyncio.Lock()
        return self.lock


class _NotSent(Exception):
    """The call was cancelled before its first send."""


async def call_alone(step: EffectStep, tool: Function | None, caller: Caller) -> Reply:
    loop, request = asyncio.get_running_loop(), caller.state.get("request")
    # On the agent itself: the calls refer to it, so a table of agents would keep each for ever.
    memory: _Memory = getattr(caller.agent, "__dict__", {}).setdefault("_surestep_calls", _Memory())
    call = Call.of(step, tool, request)
    signal = caller.tool_context.cancel_signal if caller.tool_context else threading.Event()

    def work() -> Reply:
        try:
            if objection := memory.calls.objection_to(call, step, LIMITS.settle_seconds):
                return objection
            return _send(step, request, call, memory, signal, declined)
        except _NotSent:
            return CANCELLED
        finally:
            call.ended.set()

    # Strands runs the calls of one turn at once, and the lock puts them back in order.
    async with memory.lock_on(loop):
        declined = _needed_approval(caller.agent, step)
        # Not the loop's own threads: this one waits for the tool, which needs one of those.
        thread = ThreadPoolExecutor(1)
        try:
            done = loop.run_in_executor(thread, contextvars.copy_context().run, work)
            reply = await asyncio.shield(done)
        except asyncio.CancelledError:
            call.cancel()
            raise
        finally:
            thread.shutdown(wait=False)
    if NOBODY_TO_ASK in reply.message and caller.agent:
        caller.agent.state.set(f"{DECLINED_KEY}{step.label}", True)
    return reply


def _needed_approval(agent: Any, step: EffectStep) -> bool:
    """Whether an earlier call of this effect did. The agent's state outlasts trimmed messages, and
    its messages may be all that a new agent was given of the conversation."""
    if not agent or step.declaration.approve is False:
        return False
    blocks = [block for message in agent.messages for block in message["content"]]
    uses = [block["toolUse"] for block in blocks if "toolUse" in block]
    own = {use["toolUseId"] for use in uses if use["name"] == step.label}
    results = (b["toolResult"] for b in blocks if b.get("toolResult", {}).get("toolUseId") in own)
    was_told = any(NOBODY_TO_ASK in "".join(texts_of(result)) for result in results)
    return was_told or bool(agent.state.get(f"{DECLINED_KEY}{step.label}"))


def _send(
    step: EffectStep,
    request: Any,
    call: Call,
    memory: _Memory,
    signal: threading.Event,
    declined: bool,
) -> Reply:
    run = _OneCall.open(step, request, [step.label] if declined else [])
    try:
        last = run.to_the_end(call, signal)
    finally:
        history = run.history(1)
        course, intent = history.read.course, history.read.intent or Intent()
        settled_by = effects.settled_by(run.record.plan[0], history)
        left = Leftover.of(step, run.context(1, 1), intent.record, settled_by, call.retry_name)
        OF_THIS_PROCESS.release(run.record, [] if Found.ABSENT in settled_by else [left])
        if course is StepOutcome.DECLINED or effects.was_taken(history.sends):
            memory.calls.note(call, Sent(course, left))
    if last.next is Next.AGENT:
        return reply_for(run, 1)
    change, said = (
        change_of(history.read),
        history.attempts[-1].report if history.attempts else None,
    )
    why = last.reason.replace("step 1", step.label, 1)
    if said and said.claimed and not said.claimed_done:
        why += f". It answered: {said.claimed}"
    return Reply(
        status="FAILED",
        message=f"Not verified: {why}. Do not say that it is done, and do not try again.",
        retry=False,
        data=change and change.model_dump(exclude={"arguments"}),
    )


@dataclass(kw_only=True)
class _OneCall(Run):
    """Its step and its request are at hand, so no workflow is asked for them."""

    call: EffectStep
    given: Any

    @classmethod
    def open(cls, step: EffectStep, request: Any, declined: Collection[str]) -> "_OneCall":
        objects, run_id = MemoryObjects(), f"call-{secrets.token_hex(8)}"
        world = World(
            name="call",
            workflow=_unused,
            agents=_unused,
            limits=LIMITS,
            ledger=MemoryLedger(),
            holds=OF_THIS_PROCESS,
            s3=lambda: objects,
            bucket="memory",
            is_running=lambda run, asker: True,
        )
        blank = dict.fromkeys(["workflow", "model", "execution", "request_digest"], "")
        own = {"run_id": run_id, "started": world.clock.now(), "declined": tuple(declined)}
        record = RunRecord.model_validate(blank | own | {"agent": True})
        world.ledger.open_run(record)
        calls = (planned_call(step, "{}"),)
        world.ledger.add_stretch(
            run_id, Stretch(number=1, report=Report(stop=StopReason.CALLED), calls=calls)
        )
        run = cls(world, record, call=step, given=request)
        run.reload()
        return run

    def to_the_end(self, call: Call, agent_cancelled: threading.Event) -> Cursor:
        """Raises _NotSent."""

        def invoke(event: Json) -> Json:
            is_cancelled = call.cancelled_at is not None or agent_cancelled.is_set()
            if is_cancelled and not call.is_sending:
                raise _NotSent
            if event["task"] is Task.EXECUTE and not call.may_send():
                raise _NotSent
            return do_task(self, event, math.inf).model_dump()

        first = Cursor(run_id=self.id, next=Next.PREPARE, step=1, attempt=1)
        waits = self.world.clock.sleep, partial(queue_for_record, self)
        execution = Execution(self.id, self.record.started, invoke, *waits)
        return Cursor.model_validate(execution.follow(first.model_dump(), ROUTES)[1])

    def step(self, number: int) -> Step:
        return self.call

    @property
    def request(self) -> Any:
        return self.given


def _unused() -> NoReturn:
    raise LookupError("A call on a plain agent has no workflow.")
