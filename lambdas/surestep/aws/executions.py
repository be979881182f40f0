"""Whether a run's execution is still going."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from surestep import aws_clients
from surestep.core.records import RunRecord

Running = dict[str, datetime]
"""When each running execution started, by its ARN."""


def machine_of(execution: str) -> str:
    return execution.rpartition(":")[0].replace(":execution:", ":stateMachine:")


def running_on(machine: str) -> Running:
    """One call for each thousand. A very new execution may be missing."""
    listing = aws_clients.client("stepfunctions").get_paginator("list_executions")
    pages = listing.paginate(
        stateMachineArn=machine, statusFilter="RUNNING", PaginationConfig={"PageSize": 1000}
    )
    return {one["executionArn"]: one["startDate"] for page in pages for one in page["executions"]}


def is_running(run: RunRecord, machine: str, listed: Callable[[str], Running] = running_on) -> bool:
    """`machine` is the caller's own, whose executions its role may describe.

    A caller that asks about many runs passes a `listed` that remembers its answers.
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
    # Both calls are eventually consistent, so a new execution may not show yet.
    return datetime.now(UTC) - run.started < timedelta(minutes=5)
