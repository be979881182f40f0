"""Checks a batch's file, cuts it into pages, and turns from one page to the next."""

import hashlib
import json
import math
from collections.abc import Sequence
from typing import Any

from botocore.exceptions import ClientError
from pydantic import BaseModel
from pydantic_core import to_json

from surestep import aws_clients
from surestep.aws.executions import machine_of
from surestep.aws.settings import Environment
from surestep.aws.world import world_of
from surestep.batches import lines
from surestep.batches.lines import BadBatch, Line
from surestep.batches.marks import Marks
from surestep.batches.records import (
    PAGE_ITEMS,
    Cursor,
    Go,
    Item,
    Order,
    Page,
    identity_key,
)
from surestep.engine.close import store_once, stored
from surestep.engine.requests import parse
from surestep.engine.validate import Start
from surestep.engine.world import Rejected
from surestep.observability import named

# Unless the input names a share. With the floor, one failure does not end a short batch.
FAILED_PERCENT, FAILED_AT_LEAST = 10, 5

TOO_MANY_FAILED = "more runs failed than max_failed_percent allows"
BROKE = "a task of the batch failed for good: the log of its Items function says why"
REDRIVEN = "it was stopped and then redriven: start it again instead, with the same id"


class Identity(BaseModel):
    """An item's id comes from its place in the file, so a batch's id keeps to one file."""

    workflow: str
    requests: str


def plan(env: Environment, start: Start) -> dict[str, Any]:
    try:
        return _plan(env, start).model_dump(mode="json")
    except (BadBatch, Rejected) as problem:
        cause = json.dumps({"status": "rejected", "reason": str(problem)})
        return {"next": Go.REJECTED.value, "cause": cause}


def turn_page(env: Environment, cursor: Cursor) -> Cursor:
    may_fail = cursor.page.may_fail - Marks(aws_clients.table(env.ledger), cursor.page).end()
    number = cursor.page.number + 1
    more = number < cursor.pages
    if more and may_fail >= 0 and not cursor.error:
        page = cursor.page.model_copy(update={"number": number, "may_fail": may_fail})
        Marks(aws_clients.table(env.ledger), page).open(cursor.execution)
        return cursor.model_copy(update={"page": page, "items_key": page.key("items")})
    why = REDRIVEN if Marks(aws_clients.table(env.ledger), cursor.page).was_stopped() else BROKE
    halted = (TOO_MANY_FAILED if may_fail < 0 else why) if more or cursor.error else ""
    first = cursor.page.turned_to(0)
    return cursor.model_copy(
        update={"next": Go.SUMMARISE, "page": first, "halted": halted, "error": None}
    )


def _plan(env: Environment, start: Start) -> Cursor:
    order: Order = parse(Order, json.dumps(start.input))
    execution = start.execution.rpartition(":")[2]
    try:
        found = lines.checked(lines.json_lines(lines.decode(_read(order.file))))
    except BadBatch as problem:
        raise BadBatch(f"file: {problem}") from None

    batch = order.id or default_id(env.workflow_name, found)
    mine = Identity(workflow=env.workflow_name, requests=lines.fingerprint(found))
    store_once(world_of(env), identity_key(batch), mine)
    if stored(world_of(env), identity_key(batch), Identity) != mine:
        raise BadBatch(another_file(batch))

    page = Page(
        batch=batch,
        # AWS frees an execution's name after 90 days, so the ARN alone does not identify it.
        start=hashlib.sha256(f"{start.execution} {start.started}".encode()).hexdigest()[:12],
        may_fail=may_fail(len(found), order.max_failed_percent),
    )
    pages = math.ceil(len(found) / PAGE_ITEMS)
    for number in range(pages):
        _store_page(env, page.turned_to(number), found)
    if not order.summary_only:
        Marks(aws_clients.table(env.ledger), page).open(execution)
    return Cursor(
        page=page,
        machine=machine_of(start.execution),
        execution=execution,
        items=len(found),
        pages=pages,
        items_key=page.key("items"),
        next=Go.SUMMARISE if order.summary_only else Go.RUN_PAGE,
    )


def default_id(workflow: str, found: Sequence[Line]) -> str:
    """The same requests are the same batch, so starting one twice is harmless."""
    return f"{workflow[:40]}-{lines.fingerprint(found)[:16]}"


def may_fail(items: int, percent: float | None) -> int:
    if percent is None:
        return max(items * FAILED_PERCENT // 100, FAILED_AT_LEAST)
    return math.floor(items * percent / 100)


def another_file(batch: str) -> str:
    return (
        f"the id {batch} belongs to a batch with other requests, another order or another "
        "workflow. Give it that batch's file, or put only the requests that are still to be done "
        "in a batch with a new id"
    )


def _read(uri: str) -> bytes:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    try:
        found = aws_clients.client("s3").get_object(Bucket=bucket, Key=key)
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500:
            raise
        raise BadBatch(
            f"it cannot be read ({named(error)}). Put it under batches/ in the receipt bucket"
        ) from None
    if found["ContentLength"] > lines.MAX_FILE_BYTES:
        raise BadBatch(lines.TOO_LARGE)
    return bytes(found["Body"].read())


def _store_page(env: Environment, page: Page, found: list[Line]) -> None:
    before = page.number * PAGE_ITEMS
    items, requests = [], bytearray()
    for number, line in enumerate(found[before : before + PAGE_ITEMS], before + 1):
        text = b"" if line.refusal else line.text.encode()
        place = {"line": line.number, "offset": len(requests), "length": len(text)}
        items.append(Item(number=number, digest=line.digest, refusal=line.refusal, **place))
        requests += text + b"\n"
    s3 = aws_clients.client("s3")
    s3.put_object(Bucket=env.bucket, Key=page.key("requests"), Body=bytes(requests))
    s3.put_object(Bucket=env.bucket, Key=page.key("items"), Body=to_json(items))
