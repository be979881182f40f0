"""Starts, waits for, lists, approves and resolves the runs of a deployed stack."""

import json
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

from botocore.exceptions import ClientError
from pydantic import BaseModel

from surestep.aws.start_run import check_run_id, start_run
from surestep.aws.throttling import patiently
from surestep.client import listing
from surestep.client.approvals import Answered, Approvals
from surestep.client.deployed_stack import DeployedStack, new_run_id
from surestep.client.listing import Page, Run, StatusFilter
from surestep.core.questions import Question, Ruled
from surestep.core.receipt import Receipt
from surestep.core.resolution import MAX_NOTE_CHARS, Resolution
from surestep.engine.requests import as_input
from surestep.problems import BadInput, NoSuchRun, NotResolvable, Problem

# The seconds to look for a run that has only just been started, and is not in the ledger yet.
APPEARS_WITHIN = 2


class Client:
    """For one stack, with any number of workflows. Threads may share one.

    A method that takes a `run` takes its id too. It raises NoSuchRun if there is none.
    Every error is a `surestep.problems.Problem`, or botocore's own if AWS refuses a call. A call
    that AWS throttles is repeated for up to five minutes, and by `wait` for as long as it waits.

    Args:
        stack_name: As CloudFormation knows it. Its outputs are read once, here.
        session: A `boto3.Session`, for another profile or region than the environment's.
    """

    def __init__(self, stack_name: str, *, session: Any = None) -> None:
        self.stack = DeployedStack.of_stack(stack_name, session)

    @classmethod
    def of(cls, stack: DeployedStack) -> Self:
        """For a stack whose outputs are known, such as the offline one in a test."""
        client = cls.__new__(cls)
        client.stack = stack
        return client

    def start(
        self, workflow: str, request: Mapping[str, Any] | BaseModel, run_id: str | None = None
    ) -> Run:
        """Start a run, and return at once.

        A request that the workflow's own model refuses raises nothing: its receipt says `rejected`.

        Args:
            request: At most 100,000 bytes as JSON.
            run_id: 1 to 80 letters, digits, - and _. By default a new one. The same id and request
                give the first run and repeat nothing, however much later.

        Raises:
            IdTaken: The id belongs to another request or workflow.
            BadInput: There is no such workflow, or the id or the request cannot be one.
        """
        if isinstance(request, BaseModel):
            try:
                request = as_input(request)
            except ValueError as error:
                raise BadInput(str(error)) from None
        request = dict(request) if isinstance(request, Mapping) else request
        stack, run_id = self.stack, new_run_id(workflow) if run_id is None else run_id
        sfn, table = stack.client("stepfunctions"), stack.ledger_table(workflow)
        patiently(lambda: start_run(sfn, table, stack.machine(workflow), workflow, run_id, request))
        return Run(run_id=run_id, workflow=workflow)

    def wait(
        self,
        run: Run | str,
        *,
        timeout: float | None = None,
        approver: Callable[[Question], bool] | None = None,
    ) -> Receipt:
        """The run's receipt, whatever its outcome: check its `status`.

        Args:
            timeout: Seconds, after which this raises StillOpen and the run goes on.
            approver: Given each question. True approves it, and anything else declines it. Without
                one, the run waits for somebody else's answer, and so does this.
        """
        run = self.find(run)

        def answer(question: Question) -> None:
            approved = approver and approver(question) is True
            (self.approve if approved else self.decline)(run, question)

        watch = self._approvals(run).watcher(answer) if approver else lambda: None
        return self.stack.wait_for_receipt(run.workflow, run.run_id, watch, timeout)

    def runs(
        self,
        *,
        workflow: str | None = None,
        status: StatusFilter | None = None,
        since: datetime | timedelta | None = None,
        limit: int = 50,
        page: str | None = None,
    ) -> Page:
        """A page of runs, the newest first. A change can take a moment to show.

        Args:
            status: An outcome, "running", "waiting", "unresolved" or "resolved".
            since: Only runs that started after this time, or within this long.
            limit: 1 to 1,000.
            page: The `next_page` of the page before.
        """
        if isinstance(since, timedelta):
            since = datetime.now(UTC) - since
        workflows = self.stack.workflows if workflow is None else [workflow]
        return patiently(lambda: listing.page_of(self.stack, workflows, status, since, limit, page))

    def question(self, run: Run | str) -> Question | None:
        """What the run is waiting to have answered, if anything."""
        return patiently(self._approvals(self.find(run)).waiting)

    def approve(self, run: Run | str, question: Question | str, *, note: str = "") -> Answered:
        """Let the run make the change that this question shows. Approving again is harmless.

        `question` may be its id, and `note` holds at most 2,000 characters. Raises NotAnswerable
        if the question is unknown, expired, replaced or declined, or its run has stopped.
        """
        return self._answer(run, question, Ruled.APPROVED, note)

    def decline(self, run: Run | str, question: Question | str, *, note: str = "") -> Answered:
        """Refuse the change that this question shows. Raises as `approve` does."""
        return self._answer(run, question, Ruled.DECLINED, note)

    def resolve(self, run: Run | str, *, note: str = "") -> Resolution:
        """Have the verifier read what a `needs_attention` run left behind again.

        The run is resolved if all of it is gone, or if a `note` accepts what is not. Raises
        NotResolvable if the run is open or has another outcome.
        """
        _check_note(note)
        run, stack = self.find(run), self.stack
        start = partial(
            stack.client("stepfunctions").start_execution,
            stateMachineArn=stack.resolver(run.workflow),
            name=f"{run.run_id[:60]}-{secrets.token_hex(6)}",
            input=json.dumps({"run_id": run.run_id, "by": stack.caller(), "accept": note}),
        )
        ended = stack.until_ended(patiently(start)["executionArn"])
        if ended["status"] == "SUCCEEDED":
            return Resolution.model_validate_json(ended["output"])
        if ended.get("error") == "Surestep.NotResolvable":
            raise NotResolvable(ended["cause"])
        raise Problem(ended.get("cause") or f"The resolving execution is {ended['status']}.")

    def find(self, run: Run | str) -> Run:
        """The run with this id, in whichever workflow. Raises NoSuchRun."""
        if isinstance(run, Run):
            return run
        run_id, stack, denied = check_run_id(run), self.stack, list[ClientError]()
        ledgers = {stack.ledger_table(one).name: stack.ledger_of(one) for one in stack.workflows}
        for ledger in ledgers.values():
            with _noting_denial(denied):
                record = patiently(partial(ledger.find_run, run_id))
                if record and record.workflow in stack.workflows:
                    return Run(run_id=run_id, workflow=record.workflow)
        if denied and len(denied) == len(ledgers):
            raise denied[0]
        missing = stack.client("stepfunctions").exceptions.ExecutionDoesNotExist
        for seconds in (0, APPEARS_WITHIN / max(len(stack.workflows), 1)):
            for workflow in stack.workflows:
                with _noting_denial(denied), suppress(missing):
                    stack.once_visible(partial(stack.describe, workflow, run_id), seconds)
                    return Run(run_id=run_id, workflow=workflow)
        raise NoSuchRun(f"The stack has no run {run_id}.")

    def _approvals(self, run: Run) -> Approvals:
        return Approvals(self.stack, run.workflow, run.run_id)

    def _answer(self, run: Run | str, question: Question | str, how: Ruled, note: str) -> Answered:
        _check_note(note)
        question_id = question.id if isinstance(question, Question) else question
        return self._approvals(self.find(run)).answer(question_id, how, note)


def _check_note(note: str) -> None:
    if len(note) > MAX_NOTE_CHARS:
        raise BadInput(f"A note holds at most {MAX_NOTE_CHARS:,} characters.")
    try:
        note.encode()
    except UnicodeEncodeError:
        raise BadInput("The note is not UTF-8 text.") from None


@contextmanager
def _noting_denial(denied: list[ClientError]) -> Iterator[None]:
    """Add a refusal to `denied`, and go on: the caller may have a grant for another workflow."""
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] != "AccessDeniedException":
            raise
        denied.append(error)
