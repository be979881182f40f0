"""A whole run in the caller's process, on the same tasks and routes as on AWS."""

import logging
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from surestep.core.limits import Limits
from surestep.core.questions import Question, Ruled, Ruling
from surestep.core.receipt import Receipt
from surestep.core.terms import Task
from surestep.engine.afterwards import Conversations, leftovers_of
from surestep.engine.attempt import Agents
from surestep.engine.contract import AnyWorkflow, ContractError
from surestep.engine.driver import Execution, Json, TaskFailed
from surestep.engine.holds import OF_THIS_PROCESS
from surestep.engine.memory import MemoryLedger, MemoryObjects
from surestep.engine.prepare import queue_for_record
from surestep.engine.questions import MemoryQuestions
from surestep.engine.reads import log_failure
from surestep.engine.requests import as_input
from surestep.engine.run import Run
from surestep.engine.tasks import run_task
from surestep.engine.time_limit import InPlace, OnAThread, TimedOut
from surestep.engine.validate import CLOSE_KEY
from surestep.engine.world import FAULTS, Killed, World, Wrapper
from surestep.jobs import registry

if TYPE_CHECKING:
    from strands.models import Model

logger = logging.getLogger(__name__)

# An agent is stopped at `attempt_seconds`, and its task then stores a report.
SECONDS_TO_REPORT = 2

_CONVERSATIONS = Conversations()


def run_here(
    workflow: AnyWorkflow,
    request: Mapping[str, Any] | BaseModel,
    *,
    model: "Model | None" = None,
    approver: Callable[[Question], bool] | None = None,
    run_id: str | None = None,
    jobs: Sequence[Callable[..., Any]] | None = None,
    chaos: bool = False,
    **limits: int,
) -> Receipt:
    """Run a workflow to its receipt, with the ledger and the payloads in memory.

    It needs no AWS, but its protection ends with the process: if that is killed, nothing closes
    the run. Ctrl-C, `sys.exit` or any other BaseException rolls the run back, and is then raised
    again.

    Pass `attempt_seconds` to give up on a read, a write or an undo that stalls. The workflow's code
    then runs on a thread of its own, with your context variables but not your thread-locals.
    Otherwise it runs on your thread, and only the main thread is interrupted, after 120 seconds.

    Args:
        request: What an execution's input would be. A bad one gives a `rejected` receipt.
        model: The Strands model for the steps' agents. Code steps need none.
        approver: Asked before each write that needs approval. Only True approves.
        run_id: By default a new one. A later call can name an agent's run in `after`.
        jobs: What `job_tools()` offers, called in place. By default, every imported `@job`.
        chaos: Whether the request may name `faults`. For tests only.
        limits: Any of a deployment's limits, such as `settle_seconds=0`.

    Returns:
        The receipt, whatever the outcome: a run that fails raises nothing, so check its `status`.

    Raises:
        ValueError: For an unknown or invalid limit, or a request that does not survive JSON.
    """
    given = as_input(request)
    outcomes: list[Receipt] = []
    ledger, objects = _CONVERSATIONS.stores_for(given)
    world = World(
        name=workflow.name,
        workflow=lambda: workflow,
        agents=lambda: _agents(model),
        limits=Limits.model_validate(limits, extra="forbid"),
        ledger=ledger,
        holds=OF_THIS_PROCESS,
        questions=MemoryQuestions(partial(_ask, approver), ledger.questions),
        s3=lambda: objects,
        bucket="memory",
        model=_name_of(model),
        is_running=lambda run, asker: False,
        on_outcome=outcomes.append,
        wrapper=_chaos() if chaos and isinstance(given, dict) and FAULTS in given else Wrapper(),
    )
    run_id = f"{workflow.name}-{secrets.token_hex(8)}" if run_id is None else run_id
    if ":" in run_id:
        raise ValueError("A run id is 1 to 80 letters, digits, hyphens and underscores.")
    kind = OnAThread if "attempt_seconds" in limits else InPlace
    seconds = world.limits.attempt_seconds + SECONDS_TO_REPORT
    with registry.calling_in_place(jobs), closing(kind(seconds)) as limit:
        try:
            failure = _follow(world, limit, run_id, given)
        except BaseException:
            _follow(world, limit, "close", {CLOSE_KEY: run_id}, interrupted=True)
            for left in outcomes[0].left_behind if outcomes else ():
                logger.error("Run %s was interrupted, and may have left %s", run_id, left)
            raise
        finally:
            _let_go(world, objects, run_id)
    if not outcomes:
        raise failure or RuntimeError(f"Run {run_id} ended with no receipt.")
    return outcomes[0]


def resolve_here(run_id: str | None = None) -> None:
    """Free the records in which one run of this process, or any, may have left something."""
    OF_THIS_PROCESS.forget_leftovers(run_id)


def _let_go(world: World, objects: MemoryObjects, run_id: str) -> None:
    """Free the run's records, but for those that it names, and keep its conversation."""
    if not world.ledger.find_run(run_id):
        return
    run, leftovers = Run.load(replace(world, wrapper=Wrapper()), run_id), []
    try:
        leftovers = leftovers_of(run)
    finally:
        OF_THIS_PROCESS.release(run.record, leftovers)
    if run.record.agent:
        assert isinstance(world.ledger, MemoryLedger)
        _CONVERSATIONS.keep(run, world.ledger, objects)


def _follow(
    world: World, limit: InPlace | OnAThread, name: str, request: Any, *, interrupted: bool = False
) -> BaseException | None:
    """Returns the last error of a task, which explains an execution that has no receipt."""
    errors: list[BaseException] = []

    def invoke(event: Json) -> Json:
        task = partial(run_task, world, event, world.limits.attempt_seconds)
        try:
            # An approver takes as long as a person does.
            return task() if event["task"] is Task.WAIT_FOR_ANSWER else limit.call(task)
        except TimedOut:
            raise TaskFailed(f"a timeout of {world.limits.attempt_seconds} s") from None
        except Killed:
            raise TaskFailed("Runtime.ExitError") from None
        except BaseException as error:
            # What interrupted the run may be raised again, and only Ctrl-C stops its rollback.
            goes_on = interrupted and not isinstance(error, KeyboardInterrupt)
            if not (goes_on or isinstance(error, Exception)):
                raise
            errors.append(error)
            raise TaskFailed(type(error).__name__) from None

    def queue(cursor: Json) -> None:
        queue_for_record(Run.load(world, cursor["run_id"]), cursor)

    Execution(f"here:{name}", world.clock.now(), invoke, world.clock.sleep, queue).follow(request)
    return errors[-1] if errors else None


def _ask(approver: Callable[[Question], bool] | None, question: Question) -> Ruling | None:
    if approver is None:
        return None
    try:
        outcome = Ruled.APPROVED if approver(question) is True else Ruled.DECLINED
    except Exception as error:
        log_failure("The approver raised", error, private=True)
        outcome = Ruled.UNASKED
    return Ruling(outcome=outcome, at=datetime.now(UTC), by="approver")


def _chaos() -> Wrapper:
    from surestep.faults.chaos import Chaos
    from surestep.faults.counts import MemoryCounts

    def die() -> None:
        raise Killed

    return Chaos(MemoryCounts(), die)


def _agents(model: "Model | None") -> Agents:
    if model is None:
        raise ContractError("this workflow has an agent, so pass model= to run_here")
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
