"""An effect's call on an agent that is part of no workflow. It is a run of one step, in memory.

This module only finds the equal call that came before, if there was one. The core decides what
that means.
"""

import asyncio
import contextvars
import math
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from types import CellType
from typing import Any

from pydantic import BaseModel

from surestep.agents.effect_tools import Caller
from surestep.core.approval import NOT_APPROVED
from surestep.core.cursor import Cursor
from surestep.core.effect_rules import was_taken
from surestep.core.limits import Limits
from surestep.core.questions import Ruled
from surestep.core.receipt import Receipt
from surestep.core.records import AgentSoFar, Report, RunRecord, Stretch
from surestep.core.routes import RUN, End
from surestep.core.terms import Next, StepOutcome, StopReason, Task
from surestep.engine import one_process
from surestep.engine.answers import reply_for
from surestep.engine.contract import MESSAGE, AgentWorkflow
from surestep.engine.declaration import Function
from surestep.engine.driver import Execution, Json
from surestep.engine.effect_step import EffectStep
from surestep.engine.planning import planned_call
from surestep.engine.run import Run
from surestep.engine.tasks import run_task
from surestep.engine.world import World
from surestep.guards.results import texts_of
from surestep.ledger.ledger import Ledger
from surestep.ledger.objects import Objects
from surestep.ledger.urls import MEMORY, store_at
from surestep.replies import Reply
from surestep.values.fingerprint import attributes, fingerprint

# Of one agent, so that one which lives for ever does not grow for ever.
REMEMBERED_CALLS = 1_000
# For this long after a call was cancelled, any agent's equal call is taken for its retry.
RETRY_SECONDS = 600

# Where a run would go back to its agent, this one is over. Its step has just been read back.
ROUTES = {**RUN, "Agent": End()}
LIMITS = Limits()
WORKFLOW = AgentWorkflow(name="call", agent=lambda model: NotImplemented)
NOBODY_TO_ASK = NOT_APPROVED[Ruled.UNASKED]
DECLINED_KEY = "surestep.needed_approval."
CANCELLED = "the call was cancelled"

Sent = tuple[Ledger, str]
"""The ledger and the id of a call's run."""

_lock = threading.Lock()
# Whoever tries such a call again has not heard how it went, and may be a new agent.
_cancelled: dict[str, tuple[float, Sent]] = {}


@dataclass
class _Memory:
    """What is kept for one agent."""

    sent: dict[str, Sent] = field(default_factory=dict)
    loop: asyncio.AbstractEventLoop | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def lock_on(self, loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
        """Each invocation of an agent may have a new event loop, and a lock serves only one."""
        if loop is not self.loop:
            self.loop, self.lock = loop, asyncio.Lock()
        return self.lock


async def call_alone(step: EffectStep, tool: Function | None, caller: Caller) -> Reply:
    """Make the call, read it back, and give what its model should be told."""
    loop, call = asyncio.get_running_loop(), Call(step, tool, caller)
    # On the agent itself, so that it goes when the agent does.
    memory: _Memory = getattr(caller.agent, "__dict__", {}).setdefault("_surestep_calls", _Memory())
    # Strands runs the calls of one turn at once, and the lock puts them back in order.
    async with memory.lock_on(loop):
        work = partial(call.make, memory.sent, _needed_approval(caller.agent, step))
        try:
            done = loop.run_in_executor(_threads(os.getpid()), contextvars.copy_context().run, work)
            reply = await asyncio.shield(done)
        except asyncio.CancelledError:
            call.cancel()
            raise
    if NOBODY_TO_ASK in reply.message and caller.agent:
        caller.agent.state.set(f"{DECLINED_KEY}{step.label}", True)
    return reply


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Not the loop's own, since a call waits for its tool, which needs one of those."""
    return ThreadPoolExecutor(sys.maxsize)


class Call:
    """Once it is being sent it goes on to its read-back, even if its caller is cancelled."""

    def __init__(self, step: EffectStep, tool: Function | None, caller: Caller) -> None:
        self._step, self._request = step, caller.state.get("request")
        self._signal = caller.tool_context.cancel_signal if caller.tool_context else None
        self._ledger, self._id = Ledger(store_at(MEMORY)), f"call-{secrets.token_hex(8)}"
        self._is_cancelled = self._is_sending = False
        self._invocation = _invocation_of(caller.agent) or self._id

        request = self._request
        fields = dict(request) if isinstance(request, Mapping | BaseModel) else {"": request}
        fields.pop(MESSAGE, None)
        self._name = fingerprint([step.signature, request], 2)
        # A user who has not heard back asks again in other words.
        self._retry_name = fingerprint([step.signature, fields], 2)
        self._owners_retry = f"{self._retry_name} {_texts_in(step.declaration.on, tool)}"

    def make(self, agents_calls: dict[str, Sent], needed_approval: bool) -> Reply:
        equal = (unheard := self._unheard_call()) or agents_calls.get(self._name)
        if unheard and (retried := unheard[0].find_run(unheard[1])):
            self._invocation = retried.execution
        receipts: list[Receipt] = []
        world = self._world(receipts.append)
        run = self._open(world, equal[1] if equal else "", needed_approval)
        first = Cursor(run_id=self._id, next=Next.PREPARE, step=1, attempt=1, stretch=2)
        waits = world.clock.sleep, partial(one_process.queue_for_record, world)
        try:
            execution = Execution(self._id, world.clock.now(), partial(self._invoke, world), *waits)
            execution.follow(first.model_dump(), ROUTES, start="Prepare")
            if not receipts:
                self._ledger.close(run.record, "answered")
        finally:
            one_process.after_run_in_memory(world, self._id, self._retry_name)
            one_process.wake_the_lines()
            history = self._ledger.history(self._id, 1)
            if history.read.outcome is StepOutcome.DECLINED or was_taken(history.sends):
                equal = self._ledger, self._id
            if equal:
                agents_calls[self._name] = equal
            if len(agents_calls) > REMEMBERED_CALLS:
                del agents_calls[next(iter(agents_calls))]
        # After a refusal, as when the cancelled call is still going, nobody has heard how it went.
        if not self._is_cancelled and history.read.outcome not in (None, StepOutcome.REFUSED):
            with _lock:
                _cancelled.pop(self._owners_retry, None)
        if history.read.outcome not in (None, StepOutcome.SEND):
            return reply_for(run, 1)
        return _not_verified(receipts[0], self._step.label)

    def cancel(self) -> None:
        with _lock:
            self._is_cancelled = True
            if self._is_sending:
                _cancelled[self._owners_retry] = time.monotonic(), (self._ledger, self._id)

    def effects(self, workflow: object) -> Callable[[str, Any], EffectStep]:
        """As `Agents.effects`. The call's code is at hand, so no agent is built to find it."""
        return lambda name, arguments: self._step

    def _unheard_call(self) -> Sent | None:
        """An equal call of any agent that was cancelled lately, or was left in doubt."""
        with _lock:
            for name, (cancelled_at, _) in list(_cancelled.items()):
                if time.monotonic() - cancelled_at > RETRY_SECONDS:
                    del _cancelled[name]
            unheard = _cancelled.get(self._owners_retry, (0, None))[1]
        for left in list(one_process.READERS):
            if left.call == self._retry_name and not left.is_elsewhere(self._step):
                left.settle()
                return left.ctx.ledger, left.ctx.run_id
        return unheard

    def _world(self, on_outcome: Callable[[Receipt], None]) -> World:
        objects = Objects(self._ledger.store, scope=self._id)
        return World(
            name=WORKFLOW.name,
            workflow=lambda: WORKFLOW,
            agents=lambda: self,
            request=lambda: self._request,
            limits=LIMITS,
            ledger=self._ledger,
            s3=lambda: objects,
            bucket=MEMORY,
            may_pass=one_process.may_pass,
            on_outcome=on_outcome,
        )

    def _open(self, world: World, after: str, needed_approval: bool) -> Run:
        """In place of the tasks that validate a request and run an agent: the agent has called."""
        record = RunRecord(
            run_id=self._id,
            workflow=world.name,
            open_workflow=world.name,
            execution=self._invocation,
            started=world.clock.now(),
            request_digest=self._name,
            model="",
            agent=True,
            lone_call=True,
            after=after,
            declined=(self._step.label,) if needed_approval else (),
        )
        self._ledger.open_run(record)
        call = {"calls": (planned_call(self._step, "{}"),), "earlier": AgentSoFar()}
        called = Report(stop=StopReason.CALLED)
        self._ledger.add_stretch(self._id, Stretch(number=1, report=called, **call))
        return Run(world, record, self._ledger)

    def _invoke(self, world: World, event: Json) -> Json:
        with _lock:
            is_stopped = self._is_cancelled or (self._signal and self._signal.is_set())
            self._is_sending |= event["task"] is Task.EXECUTE and not is_stopped
        is_closing = event["task"] in (Task.CHOOSE_ROLLBACK, Task.WRITE_RECEIPT)
        if is_stopped and not (self._is_sending or is_closing):
            return {"run_id": self._id, "next": Next.ROLL_BACK, "reason": CANCELLED}
        return run_task(world, event, math.inf)


def _not_verified(receipt: Receipt, label: str) -> Reply:
    if receipt.reason == CANCELLED:
        return Reply.failed(f"Nothing was changed: {CANCELLED}.")
    (step,), why = receipt.steps, receipt.reason.replace("step 1", label, 1)
    if step.attempts and (last := step.attempts[-1]).claimed and not last.claimed_done:
        why += f". It answered: {last.claimed}"
    return Reply(
        status="FAILED",
        message=f"Not verified: {why}. Do not say that it is done, and do not try again.",
        retry=False,
        data=step.change and step.change.model_dump(exclude={"arguments"}),
    )


def _invocation_of(agent: Any) -> str:
    metrics = getattr(agent, "event_loop_metrics", None)
    return f"{id(agent)}:{len(metrics.agent_invocations)}" if metrics else ""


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


def _texts_in(*functions: Function | None) -> str:
    """A digest of the texts that they hold, such as a customer's id, in a closure or an object."""
    cells = [cell for one in functions for cell in getattr(one, "__closure__", None) or ()]
    held = [cell.cell_contents for cell in cells if cell != CellType()]
    held += [
        value for one in functions for value in attributes(getattr(one, "__self__", None)).values()
    ]
    return fingerprint([value for value in held if isinstance(value, str)])
