"""The ledger's index of runs. It has a shelf for each workflow and status, in order of time.

A run's item names its shelf in its `workflow` attribute, as "refund#failed", so the write that
changes a run's status also moves it. An item in format 1 has only the name there. DynamoDB
therefore puts those on a shelf of their own when it builds the index, and the reconciler moves
them on from there.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from boto3.dynamodb.conditions import Key
from botocore.exceptions import ClientError

from surestep import aws_clients
from surestep.core.receipt import OUTCOMES, Receipt, receipt_key
from surestep.core.terms import Choice

RUNS_INDEX = "runs"
PROJECTED = ("question", "open_workflow", "decision")

RUNNING, WAITING, UNRESOLVED, RESOLVED = "running", "waiting", "needs_attention", "resolved"
UNSORTED = ""
# A list takes from many shelves, and should read little more from each than it shows.
FIRST_READ, LARGEST_READ = 4, 500

Item = dict[str, Any]


def shelf(workflow: str, name: str) -> str:
    return f"{workflow}#{name}" if name else workflow


def workflow_of(item: Item) -> str:
    return str(item["workflow"]).partition("#")[0]


def run_id_of(item: Item) -> str:
    return str(item["pk"]).removeprefix("run#")


def sortable(moment: datetime) -> str:
    return f"{moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec='microseconds')}Z"


def newest_first(table: Any, shelf: str, since: str = "0", until: str = "9") -> Iterator[Item]:
    """Reads only as far as its caller goes. The index may lag behind the table by a moment."""
    query = {
        "IndexName": RUNS_INDEX,
        "KeyConditionExpression": Key("workflow").eq(shelf) & Key("started").between(since, until),
        "ScanIndexForward": False,
    }
    limit = FIRST_READ
    while True:
        page = table.query(**aws_clients.as_text(query), Limit=limit)
        yield from page["Items"]
        if "LastEvaluatedKey" not in page:
            return
        query["ExclusiveStartKey"] = page["LastEvaluatedKey"]
        limit = min(limit * 2, LARGEST_READ)


def is_being_built(error: ClientError) -> bool:
    """The deploy that adds the index to a ledger can end before DynamoDB has filled it."""
    return "backfilling global secondary index" in str(error)


def status_of_unsorted(item: Item, s3: Any, bucket: str) -> str:
    """Format 1 stored no status. Only its receipt says whether a rollback left something."""
    if "open_workflow" in item:
        return RUNNING
    if item["decision"] != Choice.ROLLBACK:
        return OUTCOMES[Choice(item["decision"])]
    receipt = stored_receipt(s3, bucket, run_id_of(item))
    return receipt.status if receipt else UNRESOLVED


def stored_receipt(s3: Any, bucket: str, run_id: str) -> Receipt | None:
    """A run's receipt, or None if the bucket has none for this id."""
    body = aws_clients.read_object(s3, bucket, receipt_key(run_id))
    return None if body is None else Receipt.model_validate_json(body)
