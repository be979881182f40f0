"""Counts a batch's receipts, a page at a time, and writes a row for each item.

While any run is open the summary is made again, from only the rows that were open.
"""

import json
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from surestep import aws_clients
from surestep.aws.executions import execution_arn
from surestep.aws.settings import Environment
from surestep.aws.throttling import patiently
from surestep.batches.marks import Mark, Marks
from surestep.batches.records import OPEN, Cursor, Go, Item, Page, Row, Summary, summary_key
from surestep.batches.runs import Runs

# As many as a boto3 client keeps connections.
READS_AT_ONCE = 10
MAX_WAIT_SECONDS = 300
# Invocations, which keeps the history within its limit. Mostly waits: about four days of them.
MAX_ROUNDS = 1_200

ITEMS = TypeAdapter(list[Item])


def summarise(env: Environment, cursor: Cursor, seconds: float) -> dict[str, Any]:
    """Begin no page after `seconds`: the next invocation goes on from there."""
    until = time.monotonic() + seconds
    page, counts = cursor.page, Counter(cursor.counts)
    cursor = cursor.model_copy(update={"rounds": cursor.rounds + 1})
    while page.number < cursor.pages:
        counts.update(_count_page(env, cursor.machine, page))
        page = page.turned_to(page.number + 1)
        if page.number < cursor.pages and time.monotonic() >= until:
            return _state(cursor, next=Go.SUMMARISE, page=page, counts=dict(counts))

    results = f"{page.folder}/results.jsonl"
    summary = Summary(
        id=page.batch,
        workflow=env.workflow_name,
        execution=cursor.execution,
        items=cursor.items,
        halted=cursor.halted,
        results=f"s3://{env.bucket}/{results}",
        **counts,
    )
    goes_on = _any_open(counts) and cursor.rounds < MAX_ROUNDS
    if counts != cursor.published or not goes_on:
        _join_pages(env, cursor, results)
        body = summary.model_dump_json(indent=2).encode()
        aws_clients.client("s3").put_object(
            Bucket=env.bucket, Key=summary_key(page.batch), Body=body
        )
    if goes_on:
        again = {"page": page.turned_to(0), "counts": {}, "published": dict(counts)}
        return _state(cursor, next=Go.WAIT, wait=min(cursor.rounds, MAX_WAIT_SECONDS), **again)
    if summary.succeeded:
        return {"next": Go.SUCCEEDED.value, "summary": summary.model_dump()}
    return {"next": Go.FAILED.value, "cause": summary.model_dump_json()}


def _count_page(env: Environment, machine: str, page: Page) -> Counter[str]:
    s3, place = aws_clients.client("s3"), {"Bucket": env.bucket, "Key": page.key("rows")}
    settled: dict[int, Row] = {}
    try:
        earlier = s3.get_object(**place)
    except s3.exceptions.NoSuchKey:
        pass
    else:
        with earlier["Body"]:
            counts: Counter[str] = Counter(json.loads(earlier["Metadata"]["counts"]))
            if not _any_open(counts):
                return counts
            known = map(Row.model_validate_json, earlier["Body"].read().splitlines())
        settled = {row.item: row for row in known if row.status not in OPEN}

    listed = s3.get_object(Bucket=env.bucket, Key=page.key("items"))["Body"].read()
    patiently(lambda: _end_stopped_starts(env, machine, page))
    runs, marks = Runs(env, page.batch), Marks(aws_clients.table(env.ledger), page).all()

    def row_of(item: Item) -> Row:
        mark = marks.get(item.number, Mark())
        return settled.get(item.number) or patiently(lambda: runs.row(item, mark))

    with ThreadPoolExecutor(READS_AT_ONCE) as pool:
        rows = list(pool.map(row_of, ITEMS.validate_json(listed)))
    counts = Counter(row.status for row in rows)
    body = "".join(f"{row.model_dump_json()}\n" for row in rows).encode()
    s3.put_object(**place, Body=body, Metadata={"counts": json.dumps(counts)})
    return counts


def _end_stopped_starts(env: Environment, machine: str, page: Page) -> None:
    """Stopping a batch does not stop a function that is about to start an item.

    That function writes the item's mark, and then looks whether the page has ended. So once the
    page has, an item with no mark will never start, and "not started" stays true.
    """
    sfn, table = aws_clients.client("stepfunctions"), aws_clients.table(env.ledger)
    for start, execution in Marks(table, page).still_open().items():
        # It is too new to show yet, or so old that nothing of it can be running.
        with suppress(sfn.exceptions.ExecutionDoesNotExist):
            found = sfn.describe_execution(executionArn=execution_arn(machine, execution))
            if found["status"] != "RUNNING":
                Marks(table, page.model_copy(update={"start": start})).end(stopped=True)


def _join_pages(env: Environment, cursor: Cursor, key: str) -> None:
    s3 = aws_clients.client("s3")
    with tempfile.TemporaryFile() as joined:
        for number in range(cursor.pages):
            rows = cursor.page.turned_to(number).key("rows")
            joined.write(s3.get_object(Bucket=env.bucket, Key=rows)["Body"].read())
        joined.seek(0)
        s3.put_object(Bucket=env.bucket, Key=key, Body=joined)


def _any_open(counts: Counter[str]) -> bool:
    return any(counts[status] for status in OPEN)


def _state(cursor: Cursor, **changes: Any) -> dict[str, Any]:
    return cursor.model_copy(update=changes).model_dump(mode="json")
