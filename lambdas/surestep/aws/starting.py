"""Starts a run once, however often it is asked for."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from surestep.aws.ledger import DynamoLedger
from surestep.engine.requests import digest
from surestep.engine.validate import CLOSE_KEY, MAX_REQUEST_BYTES, RUN_ID
from surestep.problems import BadInput, IdTaken

T = TypeVar("T")


def check_run_id(run_id: str) -> str:
    if not RUN_ID.fullmatch(run_id):
        raise BadInput("A run id is 1 to 80 letters, digits, hyphens and underscores.")
    return run_id


def check_request(request: Any) -> None:
    """Refuse what cannot be a request of any workflow."""
    try:
        text = json.dumps(request, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise BadInput(f"The request cannot be written as JSON: {error}.") from None
    if not isinstance(request, dict):
        raise BadInput("The request must be a JSON object.")
    if CLOSE_KEY in request:
        raise BadInput(f"A request cannot have the key {CLOSE_KEY}, which is the reconciler's.")
    if len(text) > MAX_REQUEST_BYTES:
        raise BadInput(f"The request is over the limit of {MAX_REQUEST_BYTES:,} bytes.")


def execution_arn(machine: str, name: str) -> str:
    return f"{machine.replace(':stateMachine:', ':execution:')}:{name}"


def start_run(sfn: Any, table: Any, machine: str, workflow: str, run_id: str, request: Any) -> None:
    """Does nothing if this run has been started before.

    Raises IdTaken if another has the id, and BadInput if the id or the request cannot be one.
    """
    check_run_id(run_id)
    check_request(request)
    # Step Functions keeps a name for 90 days, and for one workflow. The ledger keeps it for good.
    if not (first := DynamoLedger(table).find_run(run_id)):
        if start_once(sfn, machine, run_id, request) and not DynamoLedger(table).find_run(run_id):
            raise IdTaken(run_id, "was used by an execution that ended before it opened its run")
    elif (first.workflow, first.request_digest) != (workflow, digest(request)):
        raise IdTaken(run_id)


def start_once(sfn: Any, machine: str, run_id: str, request: Any) -> bool:
    """Start an execution unless it exists, and say whether it has ended already.

    Raises IdTaken if it exists with another input.
    """
    try:
        sfn.start_execution(stateMachineArn=machine, name=run_id, input=json.dumps(request))
    except sfn.exceptions.ExecutionAlreadyExists:
        arn = execution_arn(machine, run_id)
        first = once_visible(sfn, lambda: sfn.describe_execution(executionArn=arn))
        if digest(json.loads(first["input"])) != digest(request):
            raise IdTaken(run_id) from None
        return bool(first["status"] != "RUNNING")
    return False


def once_visible(sfn: Any, read: Callable[[], T], seconds: float = 30) -> T:
    """Step Functions' reads are eventually consistent, so a new execution may not show yet."""
    until, pause = time.monotonic() + seconds, 0.1
    while time.monotonic() < until:
        with suppress(sfn.exceptions.ExecutionDoesNotExist):
            return read()
        time.sleep(pause)
        pause = min(pause * 2, 1)
    return read()
