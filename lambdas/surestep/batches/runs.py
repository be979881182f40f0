"""What has become of an item. Only its own receipt can say that it succeeded."""

import time
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from surestep import aws_clients
from surestep.aws.executions import execution_arn
from surestep.aws.run_index import workflow_of
from surestep.aws.settings import Environment
from surestep.aws.start_run import start_run
from surestep.batches.marks import Mark
from surestep.batches.records import Item, ItemStatus, Row, run_id_of
from surestep.core.receipt import Receipt, receipt_key
from surestep.core.verdicts import shorten
from surestep.problems import IdTaken

# After an item's mark, its function may yet start the execution, which may not show at once.
STARTING_SECONDS = 120
MAX_REASON = 500
TAKEN = "its id belongs to another request: put it in a batch with another id"
NEVER_OPENED = "its execution ended before the run was opened, so nothing was attempted"


class Runs:
    """The runs of one batch's items."""

    def __init__(self, env: Environment, batch: str) -> None:
        self.env, self.batch = env, batch
        self.s3, self.sfn = aws_clients.client("s3"), aws_clients.client("stepfunctions")
        self.table = aws_clients.table(env.ledger)

    def row(self, item: Item, mark: Mark) -> Row:
        if found := self.opened(item, mark):
            return found
        if not mark.at:
            return self._row(item, mark, "not_started")
        execution = self.execution_status(item, mark)
        if execution == "RUNNING" or (not execution and time.time() < mark.at + STARTING_SECONDS):
            return self._row(item, mark, "running")
        # Its whole run may have fitted between those two reads.
        why = NEVER_OPENED if execution else ""
        return self.opened(item, mark) or self._row(item, mark, "not_started", why)

    def opened(self, item: Item, mark: Mark) -> Row | None:
        """None if it has no run yet."""
        if item.refusal:
            return self._row(item, mark, "rejected", item.refusal, run_id="")
        if (closed := self._closed(item, mark)) or not mark.at:
            return closed
        key = {"pk": f"run#{run_id_of(self.batch, item.number, mark.start)}", "sk": "run"}
        if not (run := self.table.get_item(Key=key, ConsistentRead=True).get("Item")):
            return None
        if (workflow_of(run), run["request_digest"]) != (self.env.workflow_name, item.digest):
            return self._row(item, mark, "rejected", TAKEN)
        if "open_workflow" not in run:
            gone = "the run has closed, but its receipt is missing"
            return self._closed(item, mark) or self._row(item, mark, "no_receipt", gone)
        question = run.get("question", "")
        return self._row(item, mark, "waiting" if question else "running", question=question)

    def execution_status(self, item: Item, mark: Mark) -> str:
        arn = execution_arn(self.env.state_machine, run_id_of(self.batch, item.number, mark.start))
        try:
            return str(self.sfn.describe_execution(executionArn=arn)["status"])
        except self.sfn.exceptions.ExecutionDoesNotExist:
            return ""

    def start(self, item: Item, start: int, request: Any) -> None:
        run_id, env = run_id_of(self.batch, item.number, start), self.env
        with suppress(IdTaken):  # The next look finds that too, and reports it.
            start_run(self.sfn, self.table, env.state_machine, env.workflow_name, run_id, request)

    def _closed(self, item: Item, mark: Mark) -> Row | None:
        run_id = run_id_of(self.batch, item.number, mark.start)
        key = receipt_key(run_id)
        try:
            stored = self.s3.get_object(Bucket=self.env.bucket, Key=key)["Body"].read()
            receipt = Receipt.model_validate_json(stored)
        except self.s3.exceptions.NoSuchKey:
            return None
        except ValidationError:
            return self._row(item, mark, "no_receipt", "what is stored as its receipt is not one")
        whose = (receipt.run_id, receipt.workflow, receipt.request_digest)
        if whose != (run_id, self.env.workflow_name, item.digest):
            return self._row(item, mark, "rejected", TAKEN)
        uri = f"s3://{self.env.bucket}/{key}"
        return self._row(item, mark, receipt.status, receipt.reason, receipt=uri)

    def _row(self, item: Item, mark: Mark, status: ItemStatus, why: str = "", **more: Any) -> Row:
        fields = {"run_id": run_id_of(self.batch, item.number, mark.start)} | more
        reason = shorten(why, MAX_REASON)
        return Row(item=item.number, line=item.line, status=status, reason=reason, **fields)
