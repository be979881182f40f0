"""The recorder's tasks that can end a run: counting sources, choosing rollback, the receipt."""

import json
import time
from typing import Any

from botocore.exceptions import ClientError

from surestep import aws
from surestep.engine import protocol
from surestep.engine.cursor import Cursor, Next
from surestep.engine.metrics import count
from surestep.engine.receipt import Receipt, build_receipt, receipt_key
from surestep.engine.run import Run
from surestep.engine.verdicts import shorten
from surestep.observability import logger

# S3 answers 409 while another put of the same key is under way, and boto3 does not retry that.
CONFLICT_PAUSES = (0.1, 0.3, 1, 3)


class Closed(Cursor):
    """`outcome` becomes a successful execution's output, and `cause` a failed one's cause."""

    outcome: dict[str, Any] = {}
    cause: str = ""


def count_gathered(run: Run, cursor: Cursor) -> Cursor:
    total, needed = run.record.gathers, run.record.min_gathered
    records = [run.ledger.step(run.id, step) for step in range(1, total + 1)]
    failed = [record for record in records if not record.evidence]
    note = f"{total - len(failed)} of {total} sources are usable"
    if total - len(failed) >= needed:
        return cursor.go(Next.EXECUTE, note=note)
    problems = "; ".join(f"{run.record.labels[r.step - 1]}: {r.problem}" for r in failed)
    reason = f"{note} and {needed} required ({problems})"
    return cursor.go(Next.ROLL_BACK, step=failed[0].step, reason=reason, note=note)


def choose_rollback(run: Run, cursor: Cursor) -> Cursor:
    """Choose rollback, unless commit came first, and find the newest step to undo."""
    reason = cursor.reason or f"a task failed for good with {cursor.error_name or 'an error'}"
    record = run.ledger.decide(run.id, "rollback", reason, cursor.step)
    if record.decision != "rollback" or not record.open_workflow:
        return cursor.go(Next.RECEIPT)
    if cursor.rollback_from:
        # The verifier failed on this step's undo. The earlier steps must still get theirs.
        return protocol.roll_back(cursor, cursor.step - 1, run.first_step)
    # Read after the choice: an executor that begins later sees the choice, and writes nothing.
    newest = max((attempt.step for attempt in run.ledger.attempts(run.id)), default=0)
    after = protocol.roll_back(cursor.go(Next.UNDO, rollback_from=newest), newest, run.first_step)
    return after.model_copy(update={"note": shorten(record.reason, 1_000)})


def write_receipt(run: Run, cursor: Cursor, *, redriven: bool) -> Closed:
    """Store the receipt once. The execution's status comes from the stored one."""
    uri = f"s3://{run.env.bucket}/{receipt_key(run.id)}"
    was_open = bool(run.record.open_workflow)
    receipt = _store(run, build_receipt(run, cursor.rollback_from)) if was_open else _stored(run)
    if was_open:
        count(receipt)
        logger.info("Run closed", status=receipt.status)
        run.ledger.close(run.id)

    story = {"status": receipt.status, "run_id": run.id, "reason": receipt.reason, "receipt": uri}
    if redriven and not was_open:
        return Closed(run_id=run.id, next=Next.CLOSED, cause=json.dumps(story, ensure_ascii=False))
    if receipt.status == "verified":
        steps = [
            step.model_dump(include={"step", "label", "status"})
            | {"attempts": len(step.attempts), "verdicts": [a.verdict for a in step.attempts]}
            for step in receipt.steps
        ]
        return Closed(run_id=run.id, next=Next.VERIFIED, outcome=story | {"steps": steps})
    # A cause is logged and holds 32,768 characters: the evidence and the rest are in the receipt.
    left = [str(left) for left in receipt.left_behind[:20]]
    if more := len(receipt.left_behind) - len(left):
        left.append(f"and {more} more, named in the receipt")
    cause = story | {"step": receipt.failed_step, "left_behind": left}
    return Closed(
        run_id=run.id, next=Next(receipt.status), cause=json.dumps(cause, ensure_ascii=False)
    )


def _store(run: Run, receipt: Receipt) -> Receipt:
    for pause in (*CONFLICT_PAUSES, None):
        try:
            aws.client("s3").put_object(
                Bucket=run.env.bucket,
                Key=receipt_key(run.id),
                Body=receipt.model_dump_json(indent=2).encode(),
                ContentType="application/json",
                IfNoneMatch="*",
            )
            break
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if code == "PreconditionFailed":
                break
            if code != "ConditionalRequestConflict" or pause is None:
                raise
            time.sleep(pause)
    return _stored(run)


def _stored(run: Run) -> Receipt:
    reply = aws.client("s3").get_object(Bucket=run.env.bucket, Key=receipt_key(run.id))
    return Receipt.model_validate_json(reply["Body"].read())
