"""One item's place among those that run at once: start its run, and look until it is over.

The run is an execution of its own, and no child of the batch. So stopping the batch leaves it to
reach its receipt, and a run that waits for a person can give its place up.
"""

import json
from typing import Any

from surestep import aws_clients
from surestep.aws.settings import Environment
from surestep.aws.throttling import unless_throttled
from surestep.batches.marks import Marks
from surestep.batches.records import Go, Watch
from surestep.batches.runs import Runs

MAX_WAIT_SECONDS = 30
# About an hour. A run that takes longer goes on, but gives up its place and counts as a failure.
MAX_LOOKS = 135
# A rejected request says nothing of the backend or the model, and has cost next to nothing.
NOT_FAILURES = ("verified", "answered", "rejected", "waiting")


def look(env: Environment, watch: Watch) -> Watch:
    marks, runs = Marks(aws_clients.table(env.ledger), watch.page), Runs(env, watch.page.batch)
    with unless_throttled():
        go = (_look_again if watch.looks else _look_first)(watch, marks, runs)
        looks = watch.looks + 1
        wait = min(looks, MAX_WAIT_SECONDS)
        return watch.model_copy(update={"next": go, "looks": looks, "wait": wait})
    # The look is not counted. Only the child's history limits these, after about a day of them.
    return watch.model_copy(update={"next": Go.LOOK_AGAIN, "wait": MAX_WAIT_SECONDS})


def _look_first(watch: Watch, marks: Marks, runs: Runs) -> Go:
    item = watch.item
    mark = marks.of(item.number)
    row = runs.opened(item, mark)
    ended = not row and mark.at and runs.execution_status(item, mark) not in ("", "RUNNING")
    if ended:  # It may have opened the run since that read.
        row = runs.opened(item, mark)
    if row:
        # An earlier start's failures are not counted, or this one could never get past them.
        return Go.LOOK_AGAIN if row.status == "running" else Go.DONE

    # An execution's name cannot be used twice, so one that never opened its run needs another.
    start = mark.start + 1 if ended else mark.start
    request = _request(runs.env, watch)
    if not marks.may_start():
        return Go.HALT
    if marks.begin(item.number, start):
        # Asked again: a summary that began before the mark must be right to say "not started".
        if not marks.may_start():
            return Go.HALT
        runs.start(item, start, request)
    return Go.LOOK_AGAIN


def _look_again(watch: Watch, marks: Marks, runs: Runs) -> Go:
    status = runs.row(watch.item, marks.of(watch.item.number)).status
    if status == "running" and watch.looks < MAX_LOOKS:
        return Go.LOOK_AGAIN
    if status not in NOT_FAILURES:
        marks.add_failure(watch.item.number)
    return Go.DONE


def _request(env: Environment, watch: Watch) -> Any:
    first, last = watch.item.offset, watch.item.offset + watch.item.length - 1
    stored = aws_clients.client("s3").get_object(
        Bucket=env.bucket, Key=watch.page.key("requests"), Range=f"bytes={first}-{last}"
    )
    return json.loads(stored["Body"].read())
