"""Which versions a template publishes, and who may use and delete them."""

import tempfile
from datetime import timedelta
from functools import cache
from pathlib import Path

import jsii
import pytest
from aws_cdk import (
    Aspects,
    CfnCondition,
    CfnParameter,
    Fn,
    IAspect,
    ReferenceStrength,
    SecretValue,
    Stack,
    Tags,
)
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_s3 as s3
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_ssm as ssm

from infra.templates import app, definitions, flat, grants, resources, states
from surestep.aws.versions import KEPT_FOR
from surestep_cdk import VerifiedWorkflow
from surestep_cdk.storage import PAYLOAD_DAYS, table

ROLES = {"Recorder", "Executor", "Verifier", "Undoer"}


@jsii.implements(IAspect)
class AddVariable:
    def visit(self, node):
        if isinstance(node, lambda_.Function) and node.node.id == "Undoer":
            node.add_environment("FROM_AN_ASPECT", "1")


@cache
def deployed(code="", late="", key="pk", aspect=False, tag=False):
    """By role: the version's logical id, and the properties of the version and the function."""
    root = app()
    stack = Stack(root, "Own")
    with tempfile.TemporaryDirectory() as source:
        Path(source, "mine.py").write_text(code)
        workflow = VerifiedWorkflow(
            stack, "Own", workflow="surestep_reference.trip.workflow:workflow", source=source
        )
        workflow.executor.add_environment("LATE", late)
        by = dynamodb.Attribute(name=key, type=dynamodb.AttributeType.STRING)
        orders = dynamodb.Table(stack, "Table", partition_key=by)
        workflow.verifier.add_environment("TABLE", orders.table_name)
        url = ssm.StringParameter.value_for_string_parameter(stack, "/backend/url")
        workflow.undoer.add_environment("URL", f"{url}/v1")
        if aspect:
            Aspects.of(root).add(AddVariable())
        if tag:
            Tags.of(workflow.executor).add("team", "payments")
            workflow.executor.node.default_child.reserved_concurrent_executions = 5
        made = root.synth().get_stack_by_name("Own").template["Resources"]
    return {
        role: (id, version["Properties"], made[version["Properties"]["FunctionName"]["Ref"]])
        for id, version in made.items()
        for role in ROLES
        if id.startswith(f"Own{role}CurrentVersion")
    }


@pytest.mark.parametrize(
    ("change", "republished"),
    [
        ({"code": "CHANGED = True"}, ROLES),
        ({"late": "changed"}, {"Executor"}),
        ({"aspect": True}, {"Undoer"}),
        ({"key": "id"}, {"Verifier"}),
        ({"tag": True}, set()),
    ],
    ids=["code", "a late variable", "an aspect's variable", "a replaced resource", "a tag"],
)
def test_a_version_is_published_exactly_when_lambda_has_something_new(change, republished):
    """With nothing new, CloudFormation fails with "A version for this Lambda function exists"."""

    def versioned(function):
        unversioned = ("Tags", "ReservedConcurrentExecutions")
        return {k: v for k, v in function["Properties"].items() if k not in unversioned}

    old, new = deployed(), deployed(**change)

    assert {role for role in ROLES if old[role][0] != new[role][0]} == republished
    assert {r for r in ROLES if versioned(old[r][2]) != versioned(new[r][2])} == republished


def test_a_new_value_of_a_parameter_replaces_only_the_version_that_uses_it():
    described = {role: version.get("Description") for role, (_, version, _) in deployed().items()}

    assert flat(described.pop("Undoer")).startswith("<SsmParameterValuebackendurl")
    assert set(described.values()) == {None}


def executors_version(reference, changed):
    """Its logical id, in an app whose references between stacks are weak."""
    root = app(**{"@aws-cdk/core:defaultCrossStackReferences": "weak"})
    data, stack = Stack(root, "Data"), Stack(root, "Own")
    table(data, "Other", "pk")  # A stack may not be empty.
    workflow = VerifiedWorkflow(stack, "Own", workflow="surestep_reference.trip.workflow:workflow")
    if value := reference(data, stack, workflow, "new" if changed else "old"):
        workflow.executor.add_environment("VALUE", value)
    made = root.synth().get_stack_by_name("Own").template["Resources"]
    (id,) = (id for id in made if id.startswith("OwnExecutorCurrentVersion"))
    return id


def table_of_another_stack(data, stack, workflow, name):
    table(stack, "Table", "same")  # It has the same logical id.
    return table(data, "Table", name).table_name


def table_named_after_a_replaced_queue(data, stack, workflow, name):
    queue = sqs.Queue(data, "Queue", queue_name=name)
    by = dynamodb.Attribute(name="pk", type=dynamodb.AttributeType.STRING)
    return dynamodb.Table(stack, "Table", partition_key=by, table_name=queue.queue_name).table_name


def handwritten_reference(data, stack, workflow, name):
    table(stack, "Table", name).node.default_child.override_logical_id("Mine")
    return Fn.ref("Mine")


def layer_of_another_stack(data, stack, workflow, name):
    code = lambda_.Code.from_bucket(s3.Bucket.from_bucket_name(data, "Code", "code"), name)
    workflow.executor.add_layers(lambda_.LayerVersion(data, "Layer", code=code))


def renamed_role(data, stack, workflow, name):
    workflow.executor.role.node.default_child.role_name = name


@pytest.mark.parametrize(
    "reference",
    [
        table_of_another_stack,
        table_named_after_a_replaced_queue,
        handwritten_reference,
        layer_of_another_stack,
        renamed_role,
    ],
)
def test_a_version_is_published_when_what_it_refers_to_is_replaced_and_only_then(reference):
    old, same, new = (executors_version(reference, changed) for changed in (False, False, True))

    assert old == same != new


def queue_named_by_a_parameter(data, stack):
    name = CfnParameter(stack, "Name").value_as_string
    return sqs.Queue(stack, "Queue", queue_name=name).queue_url


def chosen_by_a_condition(data, stack):
    condition = CfnCondition(stack, "Live", expression=Fn.condition_equals(stack.region, "a"))
    return Fn.condition_if(condition.logical_id, "live", "test").to_string()


@pytest.mark.parametrize(
    "value",
    [
        queue_named_by_a_parameter,
        chosen_by_a_condition,
        lambda data, stack: CfnParameter(data, "Url").value_as_string,
        lambda data, stack: CfnParameter(stack, "Key", no_echo=True).value_as_string,
        lambda data, stack: SecretValue.secrets_manager("vendor").unsafe_unwrap(),
        lambda data, stack: Fn.get_stack_output("AnotherApp", "TableName"),
        lambda data, stack: Stack.consume_reference(
            table(data, "Table", "pk").node.default_child.attr_arn, ReferenceStrength.WEAK
        ),
    ],
)
def test_a_value_that_synth_cannot_know_gets_a_new_version_at_every_deploy(value):
    def reference(data, stack, *_):
        return value(data, stack)

    assert executors_version(reference, False) != executors_version(reference, False)


def test_every_task_of_a_workflow_invokes_a_version_that_outlives_its_deployment():
    versions = resources("default", "Lambda::Version")
    invoked = {
        state["Parameters"]["FunctionName"].strip("<>")
        for id, definition in definitions("default").items()
        for _, state in states(definition)
        if state["Type"] == "Task" and not id.startswith("Jobs") and "Batch" not in id
    }

    assert invoked == versions.keys()
    assert {(v["DeletionPolicy"], v["UpdateReplacePolicy"]) for v in versions.values()} == {
        ("RetainExceptOnCreate", "Retain")
    }


def test_the_machine_may_invoke_any_version_and_the_reconciler_delete_nothing_else():
    def granted(holder, wanted):
        held = grants("default")
        return {on for id, action, on, _ in held if id.startswith(holder) and action == wanted}

    versions = resources("default", "Lambda::Version")
    bare = {flat(v["Properties"]["FunctionName"]) for id, v in versions.items() if "Trip" in id}
    qualified = {f"{function}:*" for function in bare}

    assert len(bare) == len(ROLES)
    assert granted("TripMachine", "lambda:InvokeFunction") >= bare | qualified
    assert granted("Trip", "lambda:DeleteFunction") == qualified


def test_old_versions_are_kept_for_longer_than_synth_lets_a_run_last():
    assert timedelta(days=PAYLOAD_DAYS + 1) <= KEPT_FOR
