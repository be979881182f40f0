"""An effect's call on a plain agent: a run of one step, with no last read and no rollback."""

import asyncio
import contextvars
import math
import secrets
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn

from surestep.agents.effect_tools import Caller
from surestep.core import effects
from surestep.core.asking import declined_in
from surestep.core.changes import change_of
from surestep.core.cursor import Cursor
from surestep.core.limits import Limits
from surestep.core.records import Intent, Report, RunRecord, Stretch
from surestep.core.routes import RUN, End, Routes
from surestep.core.verdicts import Found
from surestep.core.words import Course, Next, Stop, Task
from surestep.engine.answers import NOT_SENT, reply_for
from surestep.engine.contract import Step
from surestep.engine.driver import Execution, Json
from surestep.engine.effect_step import EffectStep
from surestep.engine.fingerprint import fingerprint
from surestep.engine.holds import OF_THIS_PROCESS, Leftover
from surestep.engine.memory import MemoryLedger, MemoryObjects
from surestep.engine.planning import planned_call
from surestep.engine.prepare import queue_for_record
from surestep.engine.run import Run
from surestep.engine.tasks import do_task
from surestep.engine.world import World
from surestep.replies import Reply

ROUTES: Routes = {"Prepare": RUN["Prepare"], **RUN, "Agent": End(), "Choose rollback": End()}
LIMITS = Limits()
# Of one agent, so that one which lives for ever does not grow for ever.
REMEMBERED_CALLS = 1_000
# For this long after a call was cancelled, any agent's equal call is taken for its retry.
RETRY_SECONDS = 600

REPEAT = Reply.failed(NOT_SENT[Course.REPEAT])
IN_DOUBT = Reply.failed("Not done again: the same call was made before, and may yet take effect.")
WENT_WRONG = Reply.failed(
    "Not done again: the same call was made before, and its record is not right."
)
DECLINED = Reply.failed("Not done again: the same call was refused for good.")
CANCELLED = Reply.failed("Nothing was changed: the call was cancelled.")


class _Sent(NamedTuple):
    """How a call that was sent ended, and how to read its record again."""

    course: Course | None
    leftover: Leftover


@dataclass
class _Memory:
    """Of one agent."""

    calls: dict[str, _Sent] = field(default_factory=dict)
    """By a digest of the call and its request."""

    declined: set[str] = field(default_factory=set)
    """The effects of which a call needed an approval, which nobody can give here."""

    loop: asyncio.AbstractEventLoop | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def lock_on(self, loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
        """Each invocation of an agent may have a new event loop, and a lock serves only one."""
        if loop is not self.loop:
            self.loop, self.lock = loop, asyncio.Lock()
        return self.lock

    def note(self, name: str, sent: _Sent) -> None:
        self.calls[name] = sent
        if len(self.calls) > REMEMBERED_CALLS:
            del self.calls[next(iter(self.calls))]


@dataclass
class _Call:
    """It goes on if its caller is cancelled, so that no send is cut off from its read-back."""

    name: str
    cancelled: float | None = None
    """When, on the monotonic clock."""

    ended: threading.Event = field(default_factory=threading.Event)
    sent: _Sent | None = None


class _NotSent(Exception):
    """The call was cancelled before its first send."""


# By their names. Whoever tries such a call again has not heard how it went, and may be a new agent.
_CANCELLED: dict[str, _Call] = {}


async def call_alone(step: EffectStep, caller: Caller) -> Reply:
    loop, request = asyncio.get_running_loop(), caller.state.get("request")
    # On the agent itself: the calls refer to it, so a table of agents would keep each for ever.
    memory: _Memory = getattr(caller.agent, "__dict__", {}).setdefault("_surestep_calls", _Memory())
    call = _Call(fingerprint([step.signature, request], into_objects=2))
    signal = caller.tool_context.cancel_signal if caller.tool_context else threading.Event()

    def work() -> Reply:
        try:
            if objection := _objection_to_repeat(step, call, memory):
                return objection
            return _send(step, request, call, memory, signal)
        except _NotSent:
            return CANCELLED
        finally:
            call.ended.set()

    # Strands runs the calls of one turn at once, and the lock puts them back in order.
    async with memory.lock_on(loop):
        # Not the loop's own threads: this one waits for the tool, which needs one of those.
        thread = ThreadPoolExecutor(1)
        try:
            done = loop.run_in_executor(thread, contextvars.copy_context().run, work)
            return await asyncio.shield(done)
        except asyncio.CancelledError:
            _note_cancelled(call)
            raise
        finally:
            thread.shutdown(wait=False)


def _note_cancelled(call: _Call) -> None:
    call.cancelled = now = time.monotonic()
    for name, other in list(_CANCELLED.items()):
        if _is_forgotten(other, now):
            _CANCELLED.pop(name, None)
    # A retry that is cancelled in its turn must not hide the call that it was waiting for.
    earlier = _CANCELLED.setdefault(call.name, call)
    if earlier.ended.is_set() and not earlier.sent:
        _CANCELLED[call.name] = call


def _is_forgotten(call: _Call, now: float) -> bool:
    return call.ended.is_set() and now - (call.cancelled or now) > RETRY_SECONDS


def _objection_to_repeat(step: EffectStep, call: _Call, memory: _Memory) -> Reply | None:
    name = call.name
    if (earlier := _CANCELLED.get(name, call)) is not call:
        if not earlier.ended.wait(LIMITS.settle_seconds):
            return IN_DOUBT
        if earlier.sent and not _is_forgotten(earlier, time.monotonic()):
            call.sent = earlier.sent  # In case this call is cancelled too.
            memory.note(name, earlier.sent)
        _CANCELLED.pop(name, None)
    for left in OF_THIS_PROCESS.leftovers:
        if left.call == name and not left.is_elsewhere(step):
            if not OF_THIS_PROCESS.settle(left, step):
                return IN_DOUBT
            memory.note(name, _Sent(Course.MATCHED, left))
    if not (sent := memory.calls.get(name)):
        return None
    if sent.course is Course.DECLINED:
        return DECLINED
    found = sent.leftover.look(step)
    if found is Found.MISMATCH:
        return None if sent.course is Course.MATCHED else WENT_WRONG
    if found is Found.MATCHES and not sent.leftover.settled_by:
        return IN_DOUBT  # Anybody may have moved the counter.
    return {Found.MATCHES: REPEAT, Found.UNKNOWN: IN_DOUBT}.get(found)


def _send(
    step: EffectStep, request: Any, call: _Call, memory: _Memory, signal: threading.Event
) -> Reply:
    run = _OneCall.open(step, request, memory.declined)
    try:
        last = run.to_the_end(lambda: call.cancelled is not None or signal.is_set())
    finally:
        history = run.history(1)
        course, intent = history.read.course, history.read.intent or Intent()
        settled_by = effects.settled_by(run.record.plan[0], history)
        left = Leftover.of(step, run.context(1, 1), intent.record, settled_by, call.name)
        OF_THIS_PROCESS.release(run.record, [] if Found.ABSENT in settled_by else [left])
        if course is Course.DECLINED or effects.was_taken(history.sends):
            call.sent = _Sent(course, left)
            memory.note(call.name, call.sent)
        memory.declined |= declined_in(run.world.questions.of(run.id))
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
            run_id, Stretch(number=1, report=Report(stop=Stop.CALLED), calls=calls)
        )
        run = cls(world, record, call=step, given=request)
        run.reload()
        return run

    def to_the_end(self, is_cancelled: Callable[[], bool]) -> Cursor:
        """Raises _NotSent."""

        def invoke(event: Json) -> Json:
            is_unsent = event["task"] != Task.READ_BACK and event["cursor"]["attempt"] == 1
            if is_unsent and is_cancelled():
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
