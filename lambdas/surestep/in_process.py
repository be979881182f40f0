"""A whole run in the caller's process, on the same tasks and routes as on AWS."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from surestep.core.limits import Limits
from surestep.core.questions import Question, Ruled, Ruling
from surestep.core.receipt import Receipt, receipt_key
from surestep.core.terms import Task
from surestep.engine import one_process
from surestep.engine.attempt import Agents
from surestep.engine.close import stored
from surestep.engine.contract import AgentWorkflow, AnyWorkflow, ContractError
from surestep.engine.driver import Execution, Json, TaskFailed
from surestep.engine.reads import log_failure
from surestep.engine.requests import as_input, digest
from surestep.engine.tasks import run_task
from surestep.engine.time_limit import InPlace, OnAThread, TimedOut
from surestep.engine.validate import AFTER_KEY, CLOSE_KEY, RUN_ID
from surestep.engine.world import FAULTS, Killed, World, Wrapper
from surestep.jobs import registry
from surestep.ledger.leases import Lease, LeaseLost, abandoned_runs
from surestep.ledger.ledger import UNRESOLVED, Ledger
from surestep.ledger.objects import Objects
from surestep.ledger.questions import Questions
from surestep.ledger.stores import MemoryStore
from surestep.ledger.urls import MEMORY, store_at
from surestep.payloads import PAYLOADS

if TYPE_CHECKING:
    from strands.models import Model

logger = logging.getLogger(__name__)

# An agent is stopped at `attempt_seconds`, and its task then stores a report.
SECONDS_TO_REPORT = 2

NO_MODEL = "this workflow has an agent, so pass model= to run_here"
REMEMBERED_RUNS = 1_000

_lock = threading.Lock()
_conversations: dict[str, Ledger] = {}
"""By the id of each agent's run in memory that a later one may name in `after`."""


def run_here(
    workflow: AnyWorkflow,
    request: Mapping[str, Any] | BaseModel,
    *,
    model: "Model | None" = None,
    approver: Callable[[Question], bool] | None = None,
    run_id: str | None = None,
    store: str | None = None,
    jobs: Sequence[Callable[..., Any]] | None = None,
    chaos: bool = False,
    **limits: int,
) -> Receipt:
    """Run a workflow to its receipt in this process. It needs no AWS.

    Ctrl-C, `sys.exit` or any other BaseException rolls the run back, and is then raised again.

    Pass `attempt_seconds` to give up on a read, a write or an undo that stalls. The workflow's code
    then runs on a thread of its own, with your context variables but not your thread-locals.
    Otherwise it runs on your thread, and only the main thread is interrupted, after 120 seconds.

    Args:
        request: What an execution's input would be. A bad one gives a `rejected` receipt.
        model: The Strands model for the steps' agents. Code steps need none.
        approver: Asked before each write that needs approval. Only True approves.
        run_id: By default a new one. A later call can name an agent's run in `after`.
        store: Where the ledger is. By default `memory`, whose protection ends with the process.
            In `sqlite:///FILE`, a run's id is taken for good. The same id and request, from any
            process, then give the run's receipt: they wait for a run that is going, and carry on
            one whose process has died. Another request under that id is `rejected`. If a run
            with no chosen id dies, the next call for its workflow rolls it back.
        jobs: What `job_tools()` offers, called in place. By default, every imported `@job`.
        chaos: Whether the request may name `faults`. For tests only.
        limits: Any of a deployment's limits, such as `settle_seconds=0`.

    Returns:
        The receipt, whatever the outcome: a run that fails raises nothing, so check its `status`.

    Raises:
        ValueError: For an unknown or invalid limit, a store that cannot be opened, or a request
            that does not survive JSON.
        sqlite3.OperationalError: If the store is full, read-only or locked. The run may be open,
            and the same call carries it on.
    """
    given, checked_limits = as_input(request), Limits.model_validate(limits, extra="forbid")
    unnamed = workflow.name if run_id is None else None
    run_id = f"{workflow.name}-{secrets.token_hex(8)}" if run_id is None else run_id
    if not isinstance(run_id, str) or ":" in run_id:
        raise ValueError("A run id is text, of 1 to 80 letters, digits, hyphens and underscores.")
    is_lasting = store not in (None, MEMORY)
    if is_lasting and isinstance(workflow, AgentWorkflow) and model is None:
        raise ValueError(NO_MODEL)  # Now, since a run that failed for it would use up the id.
    ledger = Ledger(store_at(str(store))) if is_lasting else _ledger_in_memory(given)
    objects = Objects(ledger.store, ledger.scope)
    world = World(
        name=workflow.name,
        workflow=lambda: workflow,
        agents=lambda: _agents(model),
        limits=checked_limits,
        ledger=ledger,
        s3=lambda: objects,
        bucket=MEMORY,
        model=_name_of(model),
        may_pass=World.may_pass if is_lasting else one_process.may_pass,
        on_question=partial(_ask, approver, Questions(ledger, workflow.name)),
        is_running=lambda run, asker: asker != f"here:{run.run_id}:close",
        wrapper=_chaos() if chaos and isinstance(given, dict) and FAULTS in given else Wrapper(),
    )
    kind = OnAThread if "attempt_seconds" in limits else InPlace
    seconds = world.limits.attempt_seconds + SECONDS_TO_REPORT
    with registry.calling_in_place(jobs), closing(kind(seconds)) as limit:
        here = _Here(world, limit, run_id, is_lasting)
        if not (is_lasting and RUN_ID.fullmatch(run_id)):
            return here.run(given)
        for abandoned in abandoned_runs(ledger.store, workflow.name):
            _Here(world, limit, abandoned, is_lasting).close_if_abandoned()
        return here.run_under_a_lease(given, unnamed)


def resolve_here(run_id: str | None = None, *, store: str | None = None) -> None:
    """Free the records in which a run may have left something, once you have checked them.

    Args:
        run_id: By default, every run in this process's memory. A lasting store needs one.

    Raises:
        ValueError: If a lasting store has no such run that needs attention.
    """
    if store in (None, MEMORY):
        return one_process.resolve(run_id)
    ledger = Ledger(store_at(str(store)))
    if not (run := ledger.find_run(run_id or "")) or run.status != UNRESOLVED:
        raise ValueError("Give the id of a run in this store that needs attention.")
    return ledger.resolve(run)


class _Here:
    """Stands in for Step Functions and Lambda, for one run."""

    def __init__(self, world: World, limit: InPlace | OnAThread, run_id: str, is_lasting: bool):
        self.outcomes: list[Receipt] = []
        self.world = replace(world, on_outcome=self.outcomes.append)
        self.limit, self.run_id, self.is_lasting = limit, run_id, is_lasting
        self.started = world.clock.now()
        self.failure: BaseException | None = None
        """The last error of a task, which explains a run that has no receipt."""

    def run(self, request: Any, lease: Lease | None = None) -> Receipt:
        try:
            execution = self._execution(self.run_id, lease)
            if lease and lease.position:
                execution.resume(*lease.position)
            else:
                execution.follow(request)
        except LeaseLost:
            raise
        except BaseException:
            self._close(lease)
            raise
        finally:
            self._let_go()
        if not self.outcomes:
            raise self.failure or RuntimeError(f"Run {self.run_id} ended with no receipt.")
        return self.outcomes[0]

    def run_under_a_lease(self, request: Any, unnamed: str | None) -> Receipt:
        """A process that loses its lease waits for the one that took it, like any other caller."""
        world = self.world
        while True:
            with suppress(LeaseLost), self._lease(unnamed) as lease:
                if not (earlier := world.ledger.find_run(self.run_id)):
                    return self._rejected_for_now(request) or self.run(request, lease)
                if (earlier.workflow, earlier.request_digest) != (world.name, digest(request)):
                    return self.run(request)  # Validation rejects it.
                if not earlier.open_workflow:
                    return stored(world, receipt_key(self.run_id), Receipt)
                self.started = earlier.started
                return self.run(request, lease)

    def close_if_abandoned(self) -> None:
        with self._lease() as lease:
            if (run := self.world.ledger.find_run(self.run_id)) and run.open_workflow:
                self.started = run.started
                self._close(lease)
                self._let_go()

    def _rejected_for_now(self, request: Any) -> Receipt | None:
        """Validation would reject this too, and use up an id that the caller can try again."""
        after = str(request.get(AFTER_KEY)) if isinstance(request, dict) else ""
        earlier = self.world.ledger.find_run(after) if RUN_ID.fullmatch(after) else None
        if not (earlier and earlier.agent and earlier.open_workflow == self.world.name):
            return None
        why = f"{AFTER_KEY}: that run has not ended"
        return Receipt(run_id=self.run_id, workflow=self.world.name, status="rejected", reason=why)

    def _close(self, lease: Lease | None) -> None:
        with suppress(LeaseLost):
            execution = self._execution(f"{self.run_id}:close", lease, interrupted=True)
            execution.follow({CLOSE_KEY: self.run_id})
        for left in self.outcomes[0].left_behind if self.outcomes else ():
            logger.error("Run %s was interrupted, and may have left %s", self.run_id, left)

    def _let_go(self) -> None:
        """Pass the run's records on, and of its payloads keep only its conversation."""
        ledger, run_id = self.world.ledger, self.run_id
        record = ledger.find_run(run_id) if RUN_ID.fullmatch(run_id) else None
        if not record or record.started != self.started:
            return  # This call has opened no run, and the id may be another's.
        if not self.is_lasting:
            one_process.after_run_in_memory(self.world, run_id)
        elif record.open_workflow:
            return
        one_process.wake_the_lines()
        stretches = ledger.stretches(run_id) if record.agent else []
        conversation = stretches[-1].progress if stretches else ""
        self.world.s3().delete_under(self.world.bucket, f"{PAYLOADS}{run_id}/", conversation)
        if record.agent and not self.is_lasting:
            with _lock:
                _conversations.pop(run_id, None)
                _conversations[run_id] = ledger
                if len(_conversations) > REMEMBERED_RUNS:
                    del _conversations[next(iter(_conversations))]

    @contextmanager
    def _lease(self, unnamed: str | None = None) -> Iterator[Lease]:
        ledger = self.world.ledger
        lease = Lease(ledger.store, self.run_id, self.world.limits.lease_seconds, unnamed)
        try:
            with lease.renewed():
                yield lease
        finally:
            run = ledger.find_run(self.run_id)
            lease.give_back(run_is_open=bool(run and run.open_workflow))

    def _execution(self, name: str, lease: Lease | None, interrupted: bool = False) -> Execution:
        invoke, sleep = partial(self._invoke, interrupted), self.world.clock.sleep
        queue = partial(one_process.queue_for_record, self.world)
        execution = Execution(f"here:{name}", self.started, invoke, sleep, queue)
        return replace(execution, save=lease.save) if lease else execution

    def _invoke(self, interrupted: bool, event: Json) -> Json:
        seconds = self.world.limits.attempt_seconds
        task = partial(run_task, self.world, event, seconds)
        try:
            # An approver takes as long as a person does.
            return task() if event["task"] is Task.WAIT_FOR_ANSWER else self.limit.call(task)
        except TimedOut:
            raise TaskFailed(f"a timeout of {seconds} s") from None
        except Killed:
            raise TaskFailed("Runtime.ExitError") from None
        except BaseException as error:
            # What interrupted the run may be raised again, and only Ctrl-C stops its rollback.
            goes_on = interrupted and not isinstance(error, KeyboardInterrupt)
            if not (goes_on or isinstance(error, Exception)):
                raise
            self.failure = error
            raise TaskFailed(type(error).__name__) from None


def _ledger_in_memory(request: Any) -> Ledger:
    """Each conversation has a scope of its own, so other runs may use its runs' ids again."""
    after = request.get(AFTER_KEY) if isinstance(request, dict) else None
    return _conversations.get(str(after)) or Ledger(store_at(MEMORY), f"{secrets.token_hex(6)}/")


def _ask(
    approver: Callable[[Question], bool] | None, questions: Questions, question: Question
) -> None:
    if approver is None:
        return
    try:
        outcome = (
            Ruled.APPROVED if approver(question.model_copy(deep=True)) is True else Ruled.DECLINED
        )
    except Exception as error:
        log_failure("The approver raised", error, private=True)
        outcome = Ruled.UNASKED
    questions.give_answer(question, Ruling(outcome=outcome, at=datetime.now(UTC), by="approver"))


def _chaos() -> Wrapper:
    from surestep.faults.chaos import Chaos
    from surestep.faults.counts import Counts

    def die() -> None:
        raise Killed

    return Chaos(Counts(MemoryStore()), die)


def _agents(model: "Model | None") -> Agents:
    if model is None:
        raise ContractError(NO_MODEL)
    from surestep.agents.strands_agents import StrandsAgents

    return StrandsAgents(model)


def _name_of(model: "Model | None") -> str:
    if model is None:
        return ""
    config = model.get_config()
    return (
        str(config.get("model_id", "") if isinstance(config, Mapping) else "")
        or type(model).__name__
    )
