"""Counts the runs that still need attention, for the alarm that stays on while there is one."""

import time
from collections import Counter
from typing import Any

from aws_lambda_powertools.metrics import MetricUnit
from boto3.dynamodb.conditions import Key
from botocore.exceptions import ClientError

from surestep import aws_clients
from surestep.aws import run_index
from surestep.aws.metrics import UNRESOLVED
from surestep.aws.settings import Environment
from surestep.observability import logger, metrics

# Of one sweep. A large ledger takes several.
SORTING_SECONDS = 45


def report(env: Environment) -> None:
    """Never a 0 that is not known: the alarm keeps its state while there is no data."""
    table = aws_clients.table(env.ledger)
    try:
        moved, all_sorted = _sort_format_1(table, env)
        # The index may not show the runs that have just been moved.
        count = max(_count(table, env.workflow_name), moved[run_index.UNRESOLVED])
    except ClientError as error:
        if not run_index.is_being_built(error):
            raise
        logger.info("The index of runs is still being built")
        return
    if count or all_sorted:
        metrics.add_metric(UNRESOLVED, MetricUnit.Count, count)
        metrics.flush_metrics()


def _sort_format_1(table: Any, env: Environment) -> tuple[Counter[str], bool]:
    """Move closed runs to the shelves of their statuses. Also says whether that was all of them."""
    unsorted = run_index.shelf(env.workflow_name, run_index.UNSORTED)
    moved, until = Counter[str](), time.monotonic() + SORTING_SECONDS
    for item in run_index.newest_first(table, unsorted):
        if time.monotonic() > until:
            return moved, False
        status = run_index.status_of_unsorted(item, aws_clients.client("s3"), env.bucket)
        if status != run_index.RUNNING:
            to = run_index.shelf(env.workflow_name, status)
            moved[status] += aws_clients.update_if(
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
        IndexName=run_index.RUNS_INDEX,
        KeyConditionExpression=Key("workflow").eq(run_index.shelf(workflow, run_index.UNRESOLVED)),
        Select="COUNT",
    )
    return sum(page["Count"] for page in pages)
