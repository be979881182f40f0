"""Keeps a message whose `after` names a run that has not ended, in an execution of its own.

Left on its queue, it would be moved to the dead letters by a redrive policy within minutes, while
an approval can take days. In a FIFO queue it could also stand in front of the message it waits for.
"""

import hashlib
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from surestep import aws_clients
from surestep.aws.executions import machine_of
from surestep.aws.starting import execution_arn
from surestep.engine.validate import AFTER_KEY
from surestep.problems import BadInput

# For the earlier run to begin. Once it has, it is waited for as long as a run can last.
BEGINS_WITHIN = timedelta(hours=1)
LONGEST_WAIT = timedelta(days=14)
# At the longest pause, the looks of LONGEST_WAIT fit an execution's history.
MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 2, 600


class TooEarly(Exception):
    """The message for `run_id` continues the run `after`, which has not begun or not ended."""

    def __init__(self, run_id: str, after: str, *, has_begun: bool) -> None:
        super().__init__(f"{run_id} waits for {after}.")
        self.run_id, self.after, self.has_begun = run_id, after, has_begun


def keep(machine: str, message: SQSRecord, run_id: str) -> None:
    """Start the execution that waits with the message. Repeating this is harmless."""
    # Without the parts that change from one delivery to the next.
    kept = {
        "messageId": message.message_id,
        "body": message.body,
        "attributes": {"MessageGroupId": message.attributes.message_group_id},
        "messageAttributes": message.get("messageAttributes") or {},
    }
    sfn, text = (
        aws_clients.client("stepfunctions"),
        json.dumps(kept, sort_keys=True, ensure_ascii=False),
    )
    # The conversation's next message looks for the first name. Another message may have taken it.
    for name in (run_id, hashlib.sha256(message.message_id.encode()).hexdigest()):
        with suppress(sfn.exceptions.ExecutionAlreadyExists):
            sfn.start_execution(stateMachineArn=machine, name=name, input=text)
            return


def next_pause(early: TooEarly, execution: str, started: datetime) -> int:
    """Seconds until the next look. Raises BadInput once there is no point in waiting."""
    waited = datetime.now(UTC) - started
    if waited > LONGEST_WAIT:
        raise BadInput(f"{AFTER_KEY}: that run did not end within {LONGEST_WAIT.days} days.")
    if waited > BEGINS_WITHIN and not (early.has_begun or _is_kept(execution, early.after)):
        raise BadInput(f"{AFTER_KEY}: this workflow has no such run, an hour after the message.")
    return min(max(int(waited.total_seconds() / 10), MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS)


def _is_kept(own_execution: str, run_id: str) -> bool:
    """Whether that run's own message is waiting too, or was until lately."""
    sfn, arn = aws_clients.client("stepfunctions"), execution_arn(machine_of(own_execution), run_id)
    try:
        found = sfn.describe_execution(executionArn=arn)
    except sfn.exceptions.ExecutionDoesNotExist:
        return False
    return bool(
        found["status"] == "RUNNING" or datetime.now(UTC) - found["stopDate"] < BEGINS_WITHIN
    )
