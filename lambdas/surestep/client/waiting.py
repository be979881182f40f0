"""Waits for a run's receipt by reading the ledger.

Step Functions answers only 10 or 15 DescribeExecution calls a second for a whole account. So it is
asked seldom, and only to notice an execution that has ended without closing its run.
"""

import time
from collections.abc import Callable
from functools import partial

from surestep.aws.executions import once_visible
from surestep.aws.ledger import DynamoLedger
from surestep.aws.throttling import unless_throttled
from surestep.client.results import Run
from surestep.client.stack import DeployedStack
from surestep.core.receipt import Receipt
from surestep.problems import StillOpen

# The gaps between DescribeExecution calls, as multiples of the stack's `poll_seconds`. The gap
# doubles from the first to the longest, and is the longest once the run is in the ledger.
FIRST_GAP, LONGEST_GAP = 5, 60


def wait_for_receipt(
    stack: DeployedStack, run: Run, watch: Callable[[], None], timeout: float | None
) -> Receipt:
    """`watch` is called after each look. Raises StillOpen after `timeout` seconds."""
    ledger, sfn = DynamoLedger(stack.ledger_table(run.workflow)), stack.client("stepfunctions")
    arn = stack.execution_arn(run.workflow, run.run_id)
    described, gap = time.monotonic(), FIRST_GAP
    for is_last in stack.looks(timeout):
        with unless_throttled():
            record = ledger.find_run(run.run_id)
            if record and record.workflow == run.workflow:
                # A deploy may have replaced the machine, and Step Functions forgets executions.
                arn, gap = record.execution, LONGEST_GAP
                if not record.open_workflow:
                    if receipt := stack.receipt(run.run_id, run.workflow):
                        return receipt
                    gap = 0  # Its receipt is missing, and only the execution can say more.
            if is_last or time.monotonic() - described >= gap * stack.poll_seconds:
                described, gap = time.monotonic(), min(gap * 2, LONGEST_GAP)
                execution = once_visible(sfn, partial(sfn.describe_execution, executionArn=arn))
                if execution["status"] != "RUNNING":
                    return stack.receipt_after(run.workflow, execution)
        watch()
    raise StillOpen(f"{run.run_id} has not ended yet, and goes on.")
