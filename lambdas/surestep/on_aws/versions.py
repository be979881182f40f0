"""Deletes the function versions that deploys have left behind, once no run can need them."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from typing import Any

from surestep import aws
from surestep.observability import logger

# A day more than synth lets any run last. Not this deployment's own limit on a run: an older
# deployment's may have been longer.
KEPT_FOR = timedelta(days=15)

VERSION_ARN = re.compile(r"arn:[\w-]+:lambda:[\w-]+:\d+:function:[\w-]+:\d+\b")


def prune(machine: str) -> None:
    """Delete the old versions of the functions that this state machine invokes."""
    sfn, lambda_ = aws.client("stepfunctions"), aws.client("lambda")
    definition = sfn.describe_state_machine(stateMachineArn=machine)["definition"]
    current = set(VERSION_ARN.findall(definition))
    functions = {version.rpartition(":")[0] for version in current}
    old = {version for function in functions for version in _long_superseded(function)} - current
    if not old:
        return
    # Age is not proof: a deploy may publish a version and fail before the machine moves to it.
    for version in sorted(old - _in_running_executions(machine)):
        lambda_.delete_function(FunctionName=version)
        logger.info("Deleted an old version", version=version)


def _long_superseded(function: str) -> Iterator[str]:
    """Versions with no alias whose successor is older than KEPT_FOR. Their own age says nothing."""
    name = function.rpartition(":")[2]
    published = {
        int(version["Version"]): datetime.fromisoformat(version["LastModified"])
        for version in _listed("lambda", "list_versions_by_function", "Versions", FunctionName=name)
        if version["Version"].isdigit()
    }
    for number, successor in pairwise(sorted(published)):
        superseded_for = datetime.now(UTC) - published[successor]
        if superseded_for > KEPT_FOR and str(number) not in _aliased(name):
            yield f"{function}:{number}"


def _aliased(name: str) -> Iterator[str]:
    for alias in _listed("lambda", "list_aliases", "Aliases", FunctionName=name):
        yield alias["FunctionVersion"]
        yield from alias.get("RoutingConfig", {}).get("AdditionalVersionWeights", {})


def _in_running_executions(machine: str) -> set[str]:
    describe = aws.client("stepfunctions").describe_state_machine_for_execution
    running = {"stateMachineArn": machine, "statusFilter": "RUNNING"}
    return {
        version
        for execution in _listed("stepfunctions", "list_executions", "executions", **running)
        for version in VERSION_ARN.findall(
            describe(executionArn=execution["executionArn"])["definition"]
        )
    }


def _listed(service: str, operation: str, key: str, **request: str) -> Iterator[Any]:
    for page in aws.client(service).get_paginator(operation).paginate(**request):
        yield from page[key]
