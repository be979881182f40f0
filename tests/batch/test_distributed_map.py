"""The offline stack's Distributed Map, on a machine that has nothing of Surestep's."""

import json

import pytest

from support import eventually

pytestmark = pytest.mark.ci
CHILD = {
    "Wait": {"Type": "Wait", "SecondsPath": "$.item.seconds", "Next": "Fails?"},
    "Fails?": {
        "Type": "Choice",
        "Choices": [{"Variable": "$.item.fails", "BooleanEquals": True, "Next": "Fail"}],
        "Default": "Done",
    },
    "Fail": {"Type": "Fail", "Error": "Own"},
    "Done": {"Type": "Succeed", "OutputPath": "$.index"},
}
MAP = {
    "Type": "Map",
    "Label": "Each",
    "MaxConcurrency": 2,
    "ItemSelector": {"item.$": "$$.Map.Item.Value", "index.$": "$$.Map.Item.Index"},
    "ItemProcessor": {
        "ProcessorConfig": {"Mode": "DISTRIBUTED", "ExecutionType": "STANDARD"},
        "StartAt": "Wait",
        "States": CHILD,
    },
    "End": True,
}
QUICK, SLOW = {"seconds": 0, "fails": False}, {"seconds": 600, "fails": False}


class Parent:
    def __init__(self, stack, name, items):
        self.stack, self.sfn = stack, stack.client("stepfunctions")
        self.machine = self.sfn.create_state_machine(
            name=name,
            definition=json.dumps({"StartAt": "Map", "States": {"Map": MAP}}),
            roleArn="arn:aws:iam::123456789012:role/any",
        )["stateMachineArn"]
        started = self.sfn.start_execution(
            stateMachineArn=self.machine, name="one", input=json.dumps(items)
        )
        self.arn = started["executionArn"]

    def children(self):
        try:
            found = self.sfn.list_executions(stateMachineArn=f"{self.machine}-Each")
        except self.sfn.exceptions.StateMachineDoesNotExist:
            return []
        return sorted(child["status"] for child in found["executions"])


def test_each_item_is_an_execution_with_its_own_history(stack, run_id):
    parent = Parent(stack, run_id, [QUICK] * 5)

    assert json.loads(stack.until_ended(parent.arn)["output"]) == [0, 1, 2, 3, 4]
    assert parent.children() == ["SUCCEEDED"] * 5
    assert "WaitState" not in str(parent.sfn.get_execution_history(executionArn=parent.arn))


def test_a_child_that_fails_fails_the_map_aborts_the_others_and_starts_no_more(stack, run_id):
    parent = Parent(stack, run_id, [SLOW, QUICK | {"fails": True}, QUICK])

    assert stack.until_ended(parent.arn)["error"] == "States.ExceedToleratedFailureThreshold"
    assert parent.children() == ["ABORTED", "FAILED"]


def test_stopping_the_parent_aborts_its_children_and_starts_no_more(stack, run_id):
    parent = Parent(stack, run_id, [SLOW] * 3)
    eventually(lambda: parent.children() == ["RUNNING"] * 2)

    parent.sfn.stop_execution(executionArn=parent.arn)

    assert eventually(lambda: parent.children() == ["ABORTED"] * 2)
