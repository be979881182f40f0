"""Starts, finds and lists Step Functions executions.

Its reads are eventually consistent, so an execution that has just started may not show yet.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from surestep import aws_clients
from surestep.core.records import RunRecord

T = TypeVar("T")

Running = dict[str, datetime]
"""When each running execution started, by its ARN."""


def execution_arn(machine: str, name: str) -> str:
    return f"{machine.replace(':stateMachine:', ':execution:')}:{name}"


def machine_of(execution: str) -> str:
    return execution.rpartition(":")[0].replace(":execution:", ":stateMachine:")


def try_to_start(sfn: Any, machine: str, name: str, text: str) -> bool:
    """Start an execution with this JSON as its input. False means that the name is taken.

    AWS also accepts a repeat of the name and input of an execution that is still running.
    """
    try:
        sfn.start_execution(stateMachineArn=machine, name=name, input=text)
    except sfn.exceptions.ExecutionAlreadyExists:
        return False
    return True


def find_execution(machine: str, name: str) -> dict[str, Any]:
    """DescribeExecution's answer. It is empty if no such execution shows."""
    sfn = aws_clients.client("stepfunctions")
    try:
        return dict(sfn.describe_execution(executionArn=execution_arn(machine, name)))
    except sfn.exceptions.ExecutionDoesNotExist:
        return {}


def describe_once_visible(sfn: Any, arn: str) -> dict[str, Any]:
    """DescribeExecution's answer for an execution that is known to have been started."""
    return dict(once_visible(sfn, lambda: sfn.describe_execution(executionArn=arn)))


def once_visible(sfn: Any, read: Callable[[], T], seconds: float = 30) -> T:
    """Repeat a read while its execution does not show. After `seconds`, that error is raised."""
    until, pause = time.monotonic() + seconds, 0.1
    while time.monotonic() < until:
        with suppress(sfn.exceptions.ExecutionDoesNotExist):
            return read()
        time.sleep(pause)
        pause = min(pause * 2, 1)
    return read()


def running_on(machine: str) -> Running:
    """A machine's running executions. It takes one call for each thousand."""
    listing = aws_clients.client("stepfunctions").get_paginator("list_executions")
    pages = listing.paginate(
        stateMachineArn=machine, statusFilter="RUNNING", PaginationConfig={"PageSize": 1000}
    )
    return {one["executionArn"]: one["startDate"] for page in pages for one in page["executions"]}


def is_running(run: RunRecord, machine: str, listed: Callable[[str], Running] = running_on) -> bool:
    """Whether a run's execution is still going, or is too new to tell.

    `machine` is the caller's own, whose executions its role may describe. A caller that asks
    about many runs passes a `listed` that remembers its answers.
    """
    sfn = aws_clients.client("stepfunctions")
    try:
        if machine_of(run.execution) == machine:
            return bool(sfn.describe_execution(executionArn=run.execution)["status"] == "RUNNING")
        # A deploy has replaced the machine. This role may not read another's executions, which
        # hold requests, but it may list their names.
        if run.execution in listed(machine_of(run.execution)):
            return True
    except sfn.exceptions.StateMachineDoesNotExist:
        return False
    except sfn.exceptions.ExecutionDoesNotExist:
        pass
    return datetime.now(UTC) - run.started < timedelta(minutes=5)


def end_wait(sfn: Any, token: str) -> None:
    """Send a waiting run back to the ledger, which alone says whether it has an answer."""
    # A token whose wait is over gives one of these.
    over = (sfn.exceptions.TaskTimedOut, sfn.exceptions.TaskDoesNotExist)
    with suppress(*over, sfn.exceptions.InvalidToken):
        sfn.send_task_success(taskToken=token, output="{}")
