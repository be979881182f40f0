"""Following a run task by task on a deployed stack, whether on AWS or offline."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from surestep import Question, Receipt
from surestep.client.approvals import Approvals
from surestep.client.deployed_stack import DeployedStack
from surestep.core.questions import Ruled

Progress = Callable[[str, dict[str, Any], dict[str, Any]], None]
"""Told of each finished task: its name, its input and its output."""

Approver = Callable[[Question], bool | Ruled | None]
"""Given each question. True approves, False declines, and None leaves it to somebody else."""


def nobody(question: Question) -> Ruled:
    """The approver of a stack that nobody else can reach: it refuses at once."""
    return Ruled.UNASKED


@dataclass(frozen=True)
class Outcome:
    receipt: Receipt
    execution: dict[str, Any]
    """DescribeExecution's answer."""


class Deployment(DeployedStack):
    def run(
        self, workflow: str, request: Any, run_id: str | None = None, approver: Approver = nobody
    ) -> Outcome:
        """Start a run and follow it. As with `run_here`, by default there is nobody to ask."""
        return self.follow(workflow, self.start(workflow, request, run_id), None, approver)

    def follow(
        self,
        workflow: str,
        run_id: str,
        progress: Progress | None = None,
        approver: Approver | None = None,
    ) -> Outcome:
        """Until the run has its receipt."""
        execution = self.wait(workflow, run_id, progress, approver)
        return Outcome(self.receipt_after(workflow, execution), execution)

    def wait(
        self,
        workflow: str,
        run_id: str,
        progress: Progress | None = None,
        approver: Approver | None = None,
    ) -> dict[str, Any]:
        """Until the execution ends."""
        told: list[str] = []
        ask = approver and self.has_ledger(workflow) and self._asking(workflow, run_id, approver)

        def watch() -> None:
            if progress:
                history = self.once_visible(lambda: self.history(workflow, run_id))
                for task in _finished_tasks(history)[len(told) :]:
                    progress(*task)
                    told.append(task[0])
            # With the history in hand, the ledger need not be read until the run has asked.
            if ask and (not progress or "Ask" in told):
                ask()

        return self.until_ended(self.execution_arn(workflow, run_id), watch)

    def history(self, workflow: str, run_id: str) -> list[dict[str, Any]]:
        pages = self.client("stepfunctions").get_paginator("get_execution_history")
        arn = self.execution_arn(workflow, run_id)
        found = pages.paginate(executionArn=arn, PaginationConfig={"PageSize": 1000})
        return [event for page in found for event in page["events"]]

    def _asking(self, workflow: str, run_id: str, approver: Approver) -> Callable[[], None]:
        approvals = Approvals(self, workflow, run_id)

        def ask(question: Question) -> None:
            if isinstance(said := approver(question), Ruled):
                approvals.answer(question.id, said)
            elif said is not None:
                approvals.answer(question.id, Ruled.APPROVED if said is True else Ruled.DECLINED)

        return approvals.watcher(ask)


def _finished_tasks(events: list[dict[str, Any]]) -> list[tuple[str, Any, Any]]:
    """Parallel tasks interleave, so each exit is traced back to its own entry."""
    by_id, tasks = {event["id"]: event for event in events}, []
    for event in events:
        if event["type"] == "TaskStateExited":
            entry = event
            while entry["type"] != "TaskStateEntered":
                entry = by_id[entry["previousEventId"]]
            exited, entered = event["stateExitedEventDetails"], entry["stateEnteredEventDetails"]
            tasks.append(
                (exited["name"], json.loads(entered["input"]), json.loads(exited["output"]))
            )
    return tasks
