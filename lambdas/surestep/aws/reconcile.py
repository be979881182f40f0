"""Finds runs whose execution ended before their receipt, and starts the closing states for them."""

import hashlib
import json
import time
from collections.abc import Callable
from functools import cache, partial

from surestep import aws_clients
from surestep.aws.executions import Running, is_running, running_on
from surestep.aws.ledger import DynamoLedger
from surestep.aws.settings import Environment
from surestep.aws.starting import execution_arn
from surestep.aws.throttling import is_throttle, patiently, unless_throttled
from surestep.engine.validate import CLOSE_KEY, RUN_ID
from surestep.observability import logger

CLOSING_TRIES = 3
# Of one invocation. The next sweep goes on from where this one stops.
CLOSING_SECONDS = 90


class Unclosable(Exception):
    """Raised so that the reconciler's alarm fires, at every sweep until someone acts."""


def reconcile(env: Environment, ended: str | None) -> None:
    """Look at the execution that has just ended or, in a sweep, at each run that may have."""
    ledger, until = DynamoLedger(aws_clients.table(env.ledger)), time.monotonic() + CLOSING_SECONDS
    bookmark = {"pk": f"sweep#{env.workflow_name}", "sk": "sweep"}
    run_ids = [ended] if ended else _in_turn(_not_seen_running(env, ledger), ledger, bookmark)
    close, stuck = partial(_close_if_ended, env, ledger, cache(running_on)), []
    for run_id in filter(RUN_ID.fullmatch, run_ids):
        try:
            patiently(partial(close, run_id), until - time.monotonic())
        except Exception as error:
            if is_throttle(error):
                logger.warning("AWS is throttling, so the run is left to a sweep", run_id=run_id)
            else:
                logger.exception("The run could not be closed", run_id=run_id)
                stuck.append(run_id)
        if not ended and time.monotonic() >= until:
            ledger.table.update_item(
                Key=bookmark,
                UpdateExpression="SET stopped_at = :run",
                ExpressionAttributeValues={":run": run_id},
            )
            break
    if stuck:
        raise Unclosable(f"These runs are still open: {', '.join(stuck[:20])}")


def _not_seen_running(env: Environment, ledger: DynamoLedger) -> list[str]:
    """Open runs, less those that Step Functions lists as running, which need no call each."""
    open_runs, running = ledger.open_runs(env.workflow_name), Running()
    if open_runs:
        with unless_throttled():
            running = running_on(env.state_machine)
    return [one for one in open_runs if execution_arn(env.state_machine, one) not in running]


def _in_turn(run_ids: list[str], ledger: DynamoLedger, bookmark: dict[str, str]) -> list[str]:
    """First those that the last unfinished sweep did not reach, so that no run waits for ever."""
    stored = ledger.table.get_item(Key=bookmark, ConsistentRead=True).get("Item", {})
    stopped_at = stored.get("stopped_at", "")
    return sorted(run_ids, key=lambda run_id: (run_id <= stopped_at, run_id))


def _close_if_ended(
    env: Environment, ledger: DynamoLedger, listed: Callable[[str], Running], run_id: str
) -> None:
    run, machine = ledger.find_run(run_id), env.state_machine
    if run and run.open_workflow == env.workflow_name and not is_running(run, machine, listed):
        _start_closing(machine, ledger, run_id)


def closing_name(run_id: str, number: int) -> str:
    """Derived, so that an event and a sweep that race start one execution between them."""
    return f"close-{run_id[:50]}-{hashlib.sha256(run_id.encode()).hexdigest()[:12]}-{number}"


def _start_closing(machine: str, ledger: DynamoLedger, run_id: str) -> None:
    sfn = aws_clients.client("stepfunctions")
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
