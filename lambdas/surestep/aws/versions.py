"""Deletes the function versions that deploys have left behind, once no run can need them."""

import re
import time
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from itertools import pairwise
from typing import Any

from surestep import aws_clients
from surestep.aws.executions import running_on
from surestep.aws.throttling import patiently
from surestep.observability import logger

# A day more than synth lets any run last. This deployment's own limit would not do, because an
# older deployment may have had a longer one.
KEPT_FOR = timedelta(days=15)
# The time that one sweep may spend. The next deletes what is left.
PRUNING_SECONDS = 45

VERSION_ARN = re.compile(r"arn:[\w-]+:lambda:[\w-]+:\d+:function:[\w-]+:\d+\b")


def prune(machine: str) -> None:
    """Delete the old versions of the functions that this state machine invokes."""
    sfn, until = aws_clients.client("stepfunctions"), time.monotonic() + PRUNING_SECONDS
    current = _versions_in(sfn.describe_state_machine(stateMachineArn=machine))
    oldest_in_use = cache(partial(_versions_of_oldest_execution, machine))
    for function, number in current.items():
        published = _published(function)
        if not (old := _long_superseded(published) - {number}):
            continue
        # Age is not proof: a deploy may publish a version and fail before the machine moves to it.
        if (in_use := oldest_in_use()) is not None:
            if in_use.get(function) not in published:
                continue  # It began in a deploy that was rolled back, so later ones may be older.
            old = {one for one in old if one < in_use[function]}
        for one in sorted(old - _aliased(function)):
            if (left := until - time.monotonic()) <= 0:
                return
            version, delete = f"{function}:{one}", aws_clients.client("lambda").delete_function
            patiently(partial(delete, FunctionName=version), left)
            logger.info("Deleted an old version", version=version)


def _versions_in(described: dict[str, Any]) -> dict[str, int]:
    """The version that a machine's definition names, by the function's ARN."""
    parts = (arn.rpartition(":") for arn in VERSION_ARN.findall(described["definition"]))
    return {function: int(number) for function, _, number in parts}


def _versions_of_oldest_execution(machine: str) -> dict[str, int] | None:
    """The versions that the oldest running execution uses, or None if nothing is running.

    Deploys only raise a version's number, so no newer execution uses a lower one. Asking about
    each execution would not finish: AWS allows one such call a second.
    """
    if not (running := running_on(machine)):
        return None
    describe = aws_clients.client("stepfunctions").describe_state_machine_for_execution
    return _versions_in(describe(executionArn=min(running, key=running.__getitem__)))


def _published(function: str) -> dict[int, datetime]:
    return {
        int(version["Version"]): datetime.fromisoformat(version["LastModified"])
        for version in _listed("list_versions_by_function", "Versions", function)
        if version["Version"].isdigit()
    }


def _long_superseded(published: dict[int, datetime]) -> set[int]:
    """Versions whose successor is older than KEPT_FOR. Their own age says nothing."""
    return {
        number
        for number, successor in pairwise(sorted(published))
        if datetime.now(UTC) - published[successor] > KEPT_FOR
    }


def _aliased(function: str) -> set[int]:
    named = set()
    for alias in _listed("list_aliases", "Aliases", function):
        weighted = alias.get("RoutingConfig", {}).get("AdditionalVersionWeights", {})
        named |= {alias["FunctionVersion"], *weighted}
    return {int(version) for version in named if version.isdigit()}


def _listed(operation: str, key: str, function: str) -> Any:
    paginator = aws_clients.client("lambda").get_paginator(operation)
    return paginator.paginate(FunctionName=function.rpartition(":")[2]).search(key)
