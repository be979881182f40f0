"""Deploys on the offline stack, made with the calls that CloudFormation makes."""

import json
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from moto.awslambda.models import lambda_backends

from quotas import FastClock, Quota, in_front_of, throttling
from support import ended, eventually, on_task, trip
from surestep import aws_clients
from surestep.aws import throttling as patience
from surestep.aws.versions import VERSION_ARN, prune
from surestep.client.deployed_stack import new_run_id
from surestep_cli.local.isolation import ACCOUNT, REGION

SWEEP = {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}


class Verifier:
    """The trip's verifier, which starts at version 1."""

    def __init__(self, stack):
        self.stack, self.function = stack, stack.function("verifier", "trip")
        self.name, self.machine = self.function.name, stack.machine("trip")
        self.lambda_, self.sfn = stack.client("lambda"), stack.client("stepfunctions")

    def publish(self, *days_ago):
        for days in days_ago:
            self.lambda_.update_function_configuration(FunctionName=self.name, Description="new")
            number = self.lambda_.publish_version(FunctionName=self.name)["Version"]
            when = datetime.now(UTC) - timedelta(days=days)
            stored = lambda_backends[ACCOUNT][REGION].get_function(self.name, number)
            stored.last_modified = when.strftime("%Y-%m-%dT%H:%M:%S.000+0000")  # As AWS writes it.

    def move_machine_to(self, number):
        def moved(found):
            function = found[0].rpartition(":")[0]
            return f"{function}:{number}" if function.endswith(self.name) else found[0]

        old = self.sfn.describe_state_machine(stateMachineArn=self.machine)["definition"]
        new = VERSION_ARN.sub(moved, old)
        self.sfn.update_state_machine(stateMachineArn=self.machine, definition=new)

    def versions(self):
        listed = self.lambda_.list_versions_by_function(FunctionName=self.name)["Versions"]
        return [version["Version"] for version in listed]

    def sweep(self):
        self.stack.invoke(self.stack.function("reconciler", "trip"), SWEEP)
        return self.versions()


@pytest.fixture
def verifier(stack, monkeypatch):
    verifier = Verifier(stack)
    stored = lambda_backends[ACCOUNT][REGION]._lambdas._functions[verifier.name]
    monkeypatch.setitem(stored, "versions", list(stored["versions"]))
    yield verifier
    verifier.move_machine_to(1)


@contextmanager
def held_open(stack, run_id):
    """A trip that waits in its first task for the end of the block."""
    reached, go_on = threading.Event(), threading.Event()

    def wait(_, proceed):
        reached.set()
        go_on.wait(120)
        return proceed()

    with stack.intercept(on_task("validate", run_id, wait)):
        stack.start("trip", trip(legs=1), run_id)
        try:
            assert reached.wait(60)
            yield
        finally:
            go_on.set()
            eventually(lambda: stack.describe("trip", run_id)["status"] != "RUNNING")


def test_a_run_finishes_on_its_own_versions_and_the_next_takes_the_new_ones(
    stack, verifier, run_id, monkeypatch
):
    served = set()

    def note(function, event, proceed):
        if function.kind == "verifier":
            served.add((run_id in json.dumps(event), function.environment.get("RELEASE", "old")))
        return proceed()

    with closing(verifier.function.variant(RELEASE="new")) as new, stack.intercept(note):
        with held_open(stack, run_id):
            verifier.publish(0)
            for name in (verifier.name, f"{verifier.name}:$LATEST", f"{verifier.name}:2"):
                monkeypatch.setitem(stack.cloud.functions, name, (stack, new))
            verifier.move_machine_to(2)
        later = stack.run("trip", trip(legs=1))

    assert (stack.receipt(run_id).status, ended(later)) == ("verified", "verified")
    assert served == {(True, "old"), (False, "new")}


def test_a_version_goes_fifteen_days_after_its_successor_came_however_old_it_is(verifier):
    verifier.publish(400, 15.1, 14.9, 0)
    verifier.move_machine_to(5)

    assert verifier.sweep() == ["$LATEST", "3", "4", "5"]


def test_the_machines_own_version_stays_and_so_does_one_with_an_alias(verifier):
    verifier.publish(90, 80, 70, 60)
    alias = {"FunctionName": verifier.name, "Name": "mine"}
    weights = {"AdditionalVersionWeights": {"3": 0.1}}
    verifier.lambda_.create_alias(**alias, FunctionVersion="2", RoutingConfig=weights)

    left = verifier.sweep()
    verifier.lambda_.delete_alias(**alias)

    assert left == ["$LATEST", "1", "2", "3", "5"]


def test_an_open_run_keeps_a_version_that_a_stalled_deploy_superseded_long_ago(
    stack, verifier, run_id
):
    verifier.publish(30)
    with held_open(stack, run_id):
        verifier.move_machine_to(2)
        assert verifier.sweep() == ["$LATEST", "1", "2"]

    assert verifier.sweep() == ["$LATEST", "2"]


def test_old_versions_go_although_open_runs_outnumber_the_calls_that_the_quota_allows(
    stack, verifier, run_id, monkeypatch
):
    monkeypatch.setattr(patience, "time", FastClock())
    verifier.publish(60, 50, 40)
    verifier.move_machine_to(3)
    with held_open(stack, run_id):
        verifier.move_machine_to(4)
        with (
            held_open(stack, new_run_id("later")),
            in_front_of(
                aws_clients.client("stepfunctions"),
                Quota({"DescribeStateMachineForExecution": (1, 0)}),
            ),
            in_front_of(aws_clients.client("lambda"), throttling(3, "DeleteFunction")),
        ):
            prune(verifier.machine)

    assert verifier.versions() == ["$LATEST", "3", "4"]


def test_a_run_from_a_deploy_that_was_rolled_back_says_nothing_of_later_runs(
    stack, verifier, run_id
):
    verifier.publish(30, 0, 0)
    verifier.move_machine_to(3)
    with held_open(stack, run_id):
        verifier.move_machine_to(1)
        verifier.lambda_.delete_function(FunctionName=verifier.name, Qualifier="3")
        with held_open(stack, new_run_id("later")):
            verifier.move_machine_to(4)
            assert verifier.sweep() == ["$LATEST", "1", "2", "4"]


def test_a_sweep_that_cannot_prune_says_so_and_still_closes_runs(stack, verifier, run_id):
    def lose_events(function, event, proceed):
        return None if event.get("source") == "aws.states" else proceed()

    def stop(_, proceed):
        verifier.sfn.stop_execution(executionArn=stack.execution_arn("trip", run_id))
        stopped.set()
        return proceed()

    stopped = threading.Event()
    with stack.intercept(lose_events), stack.intercept(on_task("read_back", run_id, stop)):
        stack.start("trip", trip(legs=1), run_id)
        assert stopped.wait(60)
        with stack.deny(lambda _, access: access.action == "lambda:ListVersionsByFunction"):
            verifier.sweep()
        receipt = eventually(lambda: stack.receipt(run_id))

    assert receipt.status == "failed"
    assert "Old function versions could not be deleted" in stack.logs()
