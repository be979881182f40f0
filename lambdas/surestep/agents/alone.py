"""An effect's call on a plain agent: a run of one step, with no last read and no rollback."""

import asyncio
import contextvars
import math
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NoReturn

from surestep.core import effects
from surestep.core.changes import change_of
from surestep.core.cursor import Cursor
from surestep.core.limits import Limits
from surestep.core.records import Report, RunRecord, Stretch
from surestep.core.routes import RUN, End, Routes
from surestep.core.verdicts import Found
from surestep.core.words import Course, Next, Stop
from surestep.engine.answers import NOT_SENT, reply_for
from surestep.engine.contract import Step
from surestep.engine.driver import Execution, Json
from surestep.engine.effect_step import EffectStep
from surestep.engine.fingerprint import fingerprint
from surestep.engine.holds import OF_THIS_PROCESS, Leftover
from surestep.engine.memory import MemoryLedger, MemoryObjects
from surestep.engine.planning import planned_call
from surestep.engine.run import Run
from surestep.engine.tasks import do_task
from surestep.engine.world import World
from surestep.replies import Reply

ROUTES: Routes = {"Prepare": RUN["Prepare"], **RUN, "Agent": End(), "Choose rollback": End()}
LIMITS = Limits()
# Of one agent, so that one which lives for ever does not grow for ever.
REMEMBERED_CALLS = 1_000

REPEAT = Reply.failed(NOT_SENT[Course.REPEAT])
IN_DOUBT = Reply.failed("Not done again: the same call was made before, and may yet take effect.")
WENT_WRONG = Reply.failed(
    "Not done again: the same call was made before, and its record is not right."
)
DECLINED = Reply.failed("Not done again: the same call was refused for good.")


@dataclass
class _Memory:
    """Of one agent's calls that were sent: how each ended, by the call and its request."""

    calls: dict[str, tuple[Course | None, Leftover]] = field(default_factory=dict)
    loop: asyncio.AbstractEventLoop | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def lock_on(self, loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
        """Each invocation of an agent may have a new event loop, and a lock serves only one."""
        if loop is not self.loop:
            self.loop, self.lock = loop, asyncio.Lock()
        return self.lock


async def call_alone(step: EffectStep, invocation_state: dict[str, Any]) -> Reply:
    agent, loop = invocation_state.get("agent"), asyncio.get_running_loop()
    # On the agent itself: the calls refer to it, so a table of agents would keep each for ever.
    memory: _Memory = getattr(agent, "__dict__", {}).setdefault("_surestep_calls", _Memory())
    # Strands runs the calls of one turn at once, and the lock puts them back in order.
    async with memory.lock_on(loop):
        # Not the loop's own threads: this one waits for the tool, which needs one of those.
        thread, context = ThreadPoolExecutor(1), contextvars.copy_context()
        try:
            work = (step, invocation_state.get("request"), memory)
            return await loop.run_in_executor(thread, context.run, _call, *work)
        finally:
            thread.shutdown(wait=False)


def _call(step: EffectStep, request: Any, memory: _Memory) -> Reply:
    name = _name_of(step, request)
    for left in OF_THIS_PROCESS.leftovers_of(step):
        if _name_of(left.step, left.ctx.request) == name and Found.ABSENT not in left.settled_by:
            if not OF_THIS_PROCESS.settle(left):
                return IN_DOUBT
            memory.calls[name] = (Course.MATCHED, left)
    if name in memory.calls and (objection := _objection_to_repeat(*memory.calls[name])):
        return objection

    run = _OneCall.open(step, request)
    try:
        last = run.follow()
    finally:
        history, ctx = run.history(1), run.context(1, 1)
        sent = Leftover(step, ctx, step.draft(ctx).record, effects.settled_by(history))
        OF_THIS_PROCESS.release(run.record, [] if Found.ABSENT in sent.settled_by else [sent])
    course = history.read.course
    if course is Course.DECLINED or effects.was_taken(history.sends):
        memory.calls[name] = (course, sent)
        if len(memory.calls) > REMEMBERED_CALLS:
            del memory.calls[next(iter(memory.calls))]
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


def _objection_to_repeat(course: Course | None, sent: Leftover) -> Reply | None:
    if course is Course.DECLINED:
        return DECLINED
    found = sent.look()
    if found is Found.MISMATCH:
        return None if course is Course.MATCHED else WENT_WRONG
    return {Found.MATCHES: REPEAT, Found.UNKNOWN: IN_DOUBT}.get(found)


def _name_of(step: EffectStep, request: Any) -> str:
    return fingerprint([step.signature, request], into_objects=2)


@dataclass(kw_only=True)
class _OneCall(Run):
    """Its step and its request are at hand, so no workflow is asked for them."""

    call: EffectStep
    given: Any

    @classmethod
    def open(cls, step: EffectStep, request: Any) -> "_OneCall":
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
        record = RunRecord.model_validate(
            blank | {"run_id": run_id, "started": world.clock.now(), "agent": True}
        )
        world.ledger.open_run(record)
        calls = (planned_call(step, "{}"),)
        world.ledger.add_stretch(
            run_id, Stretch(number=1, report=Report(stop=Stop.CALLED), calls=calls)
        )
        run = cls(world, record, call=step, given=request)
        run.reload()
        return run

    def follow(self) -> Cursor:
        def invoke(event: Json) -> Json:
            return do_task(self, event, math.inf).model_dump()

        first = Cursor(run_id=self.id, next=Next.PREPARE, step=1, attempt=1)
        execution = Execution(self.id, self.record.started, invoke, self.world.clock.sleep)
        return Cursor.model_validate(execution.follow(first.model_dump(), ROUTES)[1])

    def step(self, number: int) -> Step:
        return self.call

    @property
    def request(self) -> Any:
        return self.given


def _unused() -> NoReturn:
    raise LookupError("A call on a plain agent has no workflow.")
