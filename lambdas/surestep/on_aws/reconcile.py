"""Finds runs whose execution ended before their receipt, and starts the closing states for them."""

import hashlib
import json

from surestep import aws
from surestep.engine.validate import CLOSE_KEY, RUN_ID
from surestep.observability import logger
from surestep.on_aws.executions import is_running
from surestep.on_aws.ledger import DynamoLedger
from surestep.settings import Environment

CLOSING_TRIES = 3


class Unclosable(Exception):
    """Raised so that the reconciler's alarm fires, at every sweep until someone acts."""


def reconcile(env: Environment, ended: str | None) -> None:
    """Look at the execution that has just ended or, in a sweep, at every open run."""
    ledger = DynamoLedger(aws.table(env.ledger))
    workflow, stuck = env.workflow_name, []
    for run_id in filter(RUN_ID.fullmatch, [ended] if ended else ledger.open_runs(workflow)):
        try:
            run = ledger.find_run(run_id)
            if run and run.open_workflow == workflow and not is_running(run, env.state_machine):
                _start_closing(env.state_machine, ledger, run_id)
        except Exception:
            logger.exception("The run could not be closed", run_id=run_id)
            stuck.append(run_id)
    if stuck:
        raise Unclosable(f"These runs are still open: {', '.join(stuck[:20])}")


def closing_name(run_id: str, number: int) -> str:
    """Derived, so that an event and a sweep that race start one execution between them."""
    return f"close-{run_id[:50]}-{hashlib.sha256(run_id.encode()).hexdigest()[:12]}-{number}"


def _start_closing(machine: str, ledger: DynamoLedger, run_id: str) -> None:
    sfn = aws.client("stepfunctions")
    for number in range(1, CLOSING_TRIES + 1):
        name = closing_name(run_id, number)
        try:
            sfn.start_execution(
                stateMachineArn=machine, name=name, input=json.dumps({CLOSE_KEY: run_id})
            )
        except sfn.exceptions.ExecutionAlreadyExists:
            # AWS says this only of an execution that has ended: see whether it did its work.
            if not ((run := ledger.find_run(run_id)) and run.open_workflow):
                return
        else:
            logger.info("Closing the run", run_id=run_id, execution=name)
            return
    raise Unclosable(f"{CLOSING_TRIES} closing executions ended without a receipt.")
