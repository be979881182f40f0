"""Counts the runs that still need attention, for the alarm that stays on while there is one."""

import time
from collections import Counter
from typing import Any

from aws_lambda_powertools.metrics import MetricUnit
from boto3.dynamodb.conditions import Key
from botocore.exceptions import ClientError

from surestep import aws
from surestep.observability import logger, metrics
from surestep.on_aws import shelves
from surestep.on_aws.metrics import UNRESOLVED
from surestep.settings import Environment

# Of one sweep. A large ledger takes several.
SORTING_SECONDS = 45


def report(env: Environment) -> None:
    """Never a 0 that is not known: the alarm keeps its state while there is no data."""
    table = aws.table(env.ledger)
    try:
        moved, all_sorted = _sort_format_1(table, env)
        # The index may not show the runs that have just been moved.
        count = max(_count(table, env.workflow_name), moved[shelves.UNRESOLVED])
    except ClientError as error:
        if not shelves.is_being_built(error):
            raise
        logger.info("The index of runs is still being built")
        return
    if count or all_sorted:
        metrics.add_metric(UNRESOLVED, MetricUnit.Count, count)
        metrics.flush_metrics()


def _sort_format_1(table: Any, env: Environment) -> tuple[Counter[str], bool]:
    """Move closed runs to the shelves of their statuses. Also says whether that was all of them."""
    unsorted = shelves.shelf(env.workflow_name, shelves.UNSORTED)
    moved, until = Counter[str](), time.monotonic() + SORTING_SECONDS
    for item in shelves.newest_first(table, unsorted):
        if time.monotonic() > until:
            return moved, False
        status = shelves.status_of_unsorted(item, aws.client("s3"), env.bucket)
        if status != shelves.RUNNING:
            to = shelves.shelf(env.workflow_name, status)
            moved[status] += aws.update_if(
                table,
                Key={"pk": item["pk"], "sk": item["sk"]},
                UpdateExpression="SET workflow = :to",
                ConditionExpression="workflow = :unsorted",
                ExpressionAttributeValues={":to": to, ":unsorted": unsorted},
            )
    return moved, True


def _count(table: Any, workflow: str) -> int:
    pages = table.meta.client.get_paginator("query").paginate(
        TableName=table.name,
        IndexName=shelves.RUNS_INDEX,
        KeyConditionExpression=Key("workflow").eq(shelves.shelf(workflow, shelves.UNRESOLVED)),
        Select="COUNT",
    )
    return sum(page["Count"] for page in pages)
