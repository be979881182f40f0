"""Whether a run's execution is still going."""

from datetime import UTC, datetime, timedelta

from surestep import aws
from surestep.core.records import RunRecord


def machine_of(execution: str) -> str:
    return execution.rpartition(":")[0].replace(":execution:", ":stateMachine:")


def is_running(run: RunRecord, machine: str) -> bool:
    """`machine` is the caller's own, whose executions its role may describe."""
    sfn = aws.client("stepfunctions")
    try:
        if machine_of(run.execution) == machine:
            return bool(sfn.describe_execution(executionArn=run.execution)["status"] == "RUNNING")
        # A deploy has replaced the machine. This role may not read another's executions, which
        # hold requests, but it may list their names.
        pages = sfn.get_paginator("list_executions").paginate(
            stateMachineArn=machine_of(run.execution), statusFilter="RUNNING"
        )
        if run.execution in pages.search("executions[].executionArn"):
            return True
    except sfn.exceptions.StateMachineDoesNotExist:
        return False
    except sfn.exceptions.ExecutionDoesNotExist:
        pass
    # Both calls are eventually consistent, so a new execution may not show yet.
    return datetime.now(UTC) - run.started < timedelta(minutes=5)
