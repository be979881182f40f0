"""Finds runs whose execution ended before their receipt, and starts the closing states for them."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

from surestep import aws
from surestep.engine.ledger import Ledger
from surestep.engine.records import RunRecord
from surestep.engine.validate import CLOSE_KEY, RUN_ID
from surestep.observability import logger
from surestep.settings import Environment

CLOSING_TRIES = 3


class Unclosable(Exception):
    """Raised so that the reconciler's alarm fires, at every sweep until someone acts."""


def reconcile(env: Environment, ended: str | None) -> None:
    """Look at the execution that has just ended or, in a sweep, at every open run."""
    ledger = Ledger(aws.table(env.ledger))
    workflow, stuck = env.workflow_name, []
    for run_id in filter(RUN_ID.fullmatch, [ended] if ended else ledger.open_runs(workflow)):
        try:
            run = ledger.find_run(run_id)
            if run and run.open_workflow == workflow and not _is_running(run, env.state_machine):
                _start_closing(env.state_machine, ledger, run_id)
        except Exception:
            logger.exception("The run could not be closed", run_id=run_id)
            stuck.append(run_id)
    if stuck:
        raise Unclosable(f"These runs are still open: {', '.join(stuck[:20])}")


def closing_name(run_id: str, number: int) -> str:
    """Derived, so that an event and a sweep that race start one execution between them."""
    return f"close-{run_id[:50]}-{hashlib.sha256(run_id.encode()).hexdigest()[:12]}-{number}"


def _start_closing(machine: str, ledger: Ledger, run_id: str) -> None:
    sfn = aws.client("stepfunctions")
    for number in range(1, CLOSING_TRIES + 1):
        name = closing_name(run_id, number)
        try:
            sfn.start_execution(
                stateMachineArn=machine, name=name, input=json.dumps({CLOSE_KEY: run_id})
            )
        except sfn.exceptions.ExecutionAlreadyExists:
            # AWS says this only of an execution that has ended: see whether it did its work.
            if not ledger.run(run_id).open_workflow:
                return
        else:
            logger.info("Closing the run", run_id=run_id, execution=name)
            return
    raise Unclosable(f"{CLOSING_TRIES} closing executions ended without a receipt.")


def _is_running(run: RunRecord, machine: str) -> bool:
    sfn = aws.client("stepfunctions")
    its_machine = run.execution.rpartition(":")[0].replace(":execution:", ":stateMachine:")
    try:
        if its_machine == machine:
            return bool(sfn.describe_execution(executionArn=run.execution)["status"] == "RUNNING")
        # A deploy has replaced the machine. This role may not read another's executions, which
        # hold requests, but it may list their names.
        pages = sfn.get_paginator("list_executions").paginate(
            stateMachineArn=its_machine, statusFilter="RUNNING"
        )
        if run.execution in pages.search("executions[].executionArn"):
            return True
    except sfn.exceptions.StateMachineDoesNotExist:
        return False
    except sfn.exceptions.ExecutionDoesNotExist:
        pass
    # Both calls are eventually consistent, so a new execution may not show yet.
    return datetime.now(UTC) - run.started < timedelta(minutes=5)
