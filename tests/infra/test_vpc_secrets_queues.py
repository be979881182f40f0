"""What the templates say of a VPC, secrets and a queue, and what synth refuses."""

import json
import re
from functools import cache

import pytest
from aws_cdk import CfnParameter, Duration, Environment, Stack, Validations
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_sqs as sqs
from aws_cdk.aws_secretsmanager import Secret
from cdk_nag import AwsSolutionsChecks

from infra.templates import app, flat, listed
from manual import example
from support import ROOT
from surestep_cdk import Jobs, SettingsError, VerifiedWorkflow

pytestmark = pytest.mark.ci

SOURCE = ROOT / "tests/project/src"
PLANNED, AGENT = "parcels:dispatch", "parcels:clerk"
GATEWAYS, INTERFACES = ec2.GatewayVpcEndpointAwsService, ec2.InterfaceVpcEndpointAwsService
ISOLATED = ec2.SubnetSelection(subnet_type=ec2.SubnetType.PRIVATE_ISOLATED)
PUBLIC = ec2.SubnetSelection(subnet_type=ec2.SubnetType.PUBLIC)


def new_stack(**context):
    return Stack(
        app(**context), "Shop", env=Environment(account="111122223333", region="us-east-1")
    )


def workflow(stack, which=AGENT, **more):
    return VerifiedWorkflow(stack, "Flow", workflow=which, source=SOURCE, **more)


def secret(stack, name):
    return Secret.from_secret_name_v2(stack, name, f"shop/{name}")


def synth(stack):
    """The template's resources, and our warnings."""
    made = stack.node.root.synth().get_stack_by_name("Shop")
    said = [str(message.entry.data) for message in made.messages]
    return made.template["Resources"], [text for text in said if "surestep:" in text]


def of_type(resources, kind):
    return {id: r["Properties"] for id, r in resources.items() if r["Type"] == f"AWS::{kind}"}


@cache
def everything():
    """The template, and what cdk-nag found in it."""
    stack = new_stack()
    vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=1)
    writer, reader = secret(stack, "writer"), secret(stack, "reader")
    by_role = {"executor": writer, "undoer": writer, "verifier": reader, "agent": reader}
    jobs = Jobs(
        stack,
        "Jobs",
        functions=["parcels:weigh"],
        source=SOURCE,
        vpc=vpc,
        secrets={"scales": {"worker": secret(stack, "scales")}},
    )
    queue = sqs.Queue.from_queue_arn(stack, "Queue", "arn:aws:sqs:us-east-1:111122223333:in.fifo")
    workflow(stack, vpc=vpc, jobs=jobs, secrets={"database_url": by_role}, queue=queue)
    root = stack.node.root
    Validations.of(root).add_plugins(AwsSolutionsChecks(root))
    with pytest.raises(RuntimeError, match="ValidationFailed"):
        root.synth()
    with open(f"{root.outdir}/validation-report.json") as file:
        reports = json.load(file)["pluginReports"]
    with open(f"{root.outdir}/Shop.template.json") as file:
        return json.load(file), [v["ruleName"] for report in reports for v in report["violations"]]


def granted(prefix):
    """(role, action, resource) for each action with this prefix that a role is allowed."""
    return {
        (id.partition("Role")[0], action, flat(resource))
        for id, policy in of_type(everything()[0]["Resources"], "IAM::Policy").items()
        for statement in policy["PolicyDocument"]["Statement"]
        for action in listed(statement["Action"])
        for resource in listed(statement["Resource"])
        if statement["Effect"] == "Allow" and action.startswith(prefix)
    }


def test_cdk_nag_finds_only_that_the_users_own_vpc_has_no_flow_log():
    assert everything()[1] == ["AwsSolutions-VPC7"]


def test_cfn_lint_finds_no_fault():
    from cfnlint.api import lint
    from cfnlint.config import ManualArgs

    matches = lint(json.dumps(everything()[0]), config=ManualArgs(regions=["us-east-1"]))
    # CDK's own habits: a needless DependsOn, and the names of availability zones.
    assert [str(match) for match in matches if match.rule.id not in ("W3005", "W3010")] == []


def test_only_functions_that_touch_the_backend_are_in_the_vpc_and_may_be_attached():
    functions = of_type(everything()[0]["Resources"], "Lambda::Function")
    inside = {id[:-8] for id, function in functions.items() if "VpcConfig" in function}
    outputs = everything()[0]["Outputs"]
    named = " ".join(flat(outputs[key]["Value"]) for key in outputs if "FunctionsInVpc" in key)

    assert inside == {"FlowAgent", "FlowExecutor", "FlowVerifier", "FlowUndoer", "JobsWorker"}
    assert {role for role, *_ in granted("ec2:CreateNetworkInterface")} == inside
    assert {name[1:-9] for name in named.split()} == inside


def test_each_role_may_read_only_its_own_secret():
    reads = granted("secretsmanager:GetSecretValue")

    assert {(role, arn.partition("shop/")[2]) for role, _, arn in reads} == {
        ("FlowExecutor", "writer-??????"),
        ("FlowUndoer", "writer-??????"),
        ("FlowVerifier", "reader-??????"),
        ("FlowAgent", "reader-??????"),
        ("JobsWorker", "scales-??????"),
    }
    assert "resolve:" not in json.dumps(everything()[0])


def test_a_queue_is_read_with_partial_failures_and_its_dead_letters_raise_an_alarm():
    resources = everything()[0]["Resources"]
    (mapping,) = of_type(resources, "Lambda::EventSourceMapping").values()
    ((dead_letters, made),) = of_type(resources, "SQS::Queue").items()
    alarms = of_type(resources, "CloudWatch::Alarm").values()
    (alarm,) = (one for one in alarms if one["AlarmName"] == "Shop-clerk-DeadLetters")

    assert mapping["FunctionResponseTypes"] == ["ReportBatchItemFailures"]
    assert made["FifoQueue"]
    assert flat(alarm["Dimensions"][0]["Value"]) == f"<{dead_letters}>"
    assert flat(alarm["AlarmActions"][0]).startswith("<MonitoringAlarms")
    on_tables = {action for role, action, _ in granted("dynamodb:") if role == "FlowStarter"}
    assert on_tables == {"dynamodb:BatchGetItem", "dynamodb:GetItem", "dynamodb:Query"}


def test_the_guides_order_for_new_groups_keeps_the_old_group_for_the_old_versions():
    def deployed(change):
        stack = new_stack()
        vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=1)
        groups = [ec2.SecurityGroup(stack, "New", vpc=vpc)] if change else None
        orders = workflow(stack, PLANNED, vpc=vpc, security_groups=groups)
        if not change:
            exec(example("docs/deploy.md", "apply_removal_policy"), {"orders": orders})
        return synth(stack)[0]

    before, after = deployed(change=False), deployed(change=True)

    gone = {id: before[id] for id in before.keys() - after.keys()}
    assert sorted(id.partition("CurrentVersion")[0][:12] for id in gone) == [
        "FlowExecutor",
        "FlowSecurity",
        "FlowUndoer",
        "FlowVerifier",
    ]
    assert all(resource["DeletionPolicy"].startswith("Retain") for resource in gone.values())


def test_isolated_subnets_are_refused_until_they_have_every_endpoint():
    stack = new_stack()
    vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=0)
    workflow(stack, vpc=vpc, secrets={"key": {"undoer": secret(stack, "key")}})
    # The endpoints come after the construct. One is in another stack, and one serves other subnets.
    vpc.add_gateway_endpoint("Elsewhere", service=GATEWAYS.S3, subnets=[PUBLIC])
    with pytest.raises(RuntimeError) as raised:
        synth(stack)
    lacking = re.findall(r"endpoint for ([\w-]+)", str(raised.value))
    assert sorted(lacking) == ["bedrock-runtime", "dynamodb", "s3", "secretsmanager"]

    vpc.add_gateway_endpoint("S3", service=GATEWAYS.S3, subnets=[ISOLATED])
    vpc.add_gateway_endpoint("Dynamo", service=GATEWAYS.DYNAMODB)
    vpc.add_interface_endpoint("Bedrock", service=INTERFACES.BEDROCK_RUNTIME)
    other = Stack(
        stack.node.root, "Other", env=Environment(account=stack.account, region="us-east-1")
    )
    ec2.InterfaceVpcEndpoint(other, "Secrets", vpc=vpc, service=INTERFACES.SECRETS_MANAGER)
    assert synth(stack)[1] == []


def test_a_planned_workflow_with_no_way_to_bedrock_gets_a_warning():
    stack = new_stack()
    vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=0)
    for name in ("S3", "DYNAMODB"):
        vpc.add_gateway_endpoint(name, service=getattr(GATEWAYS, name))
    workflow(stack, PLANNED, vpc=vpc)

    (warning,) = synth(stack)[1]
    assert "Bedrock cannot be reached" in warning


def test_public_subnets_are_refused_and_so_is_a_job_server_out_of_reach():
    stack = new_stack()
    vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=1)
    jobs = Jobs(stack, "Jobs", functions=["parcels:weigh"], source=SOURCE)
    workflow(stack, vpc=vpc, vpc_subnets=PUBLIC, jobs=jobs)

    with pytest.raises(RuntimeError, match=r"Function URL cannot be reached.*gives a Lambda"):
        synth(stack)


def test_a_security_group_must_let_https_out():
    stack = new_stack()
    vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=1)
    group = ec2.SecurityGroup(stack, "Closed", vpc=vpc, allow_all_outbound=False)
    made = workflow(stack, vpc=vpc, security_groups=[group])
    made.connections.allow_to(ec2.SecurityGroup(stack, "Database", vpc=vpc), ec2.Port.POSTGRES)
    with pytest.raises(RuntimeError, match="nothing out on port 443"):
        synth(stack)

    made.connections.allow_to_any_ipv4(ec2.Port.HTTPS)
    assert synth(stack)[1] == []


@pytest.mark.parametrize("imported", [True, False])
def test_a_vpc_that_synth_cannot_judge_is_left_to_the_doctor(imported):
    stack = new_stack(check_network=imported)
    ids = {"vpc_id": "vpc-0a1b2c3d", "private_subnet_ids": ["subnet-0a1b2c3d"]}
    vpc = (
        ec2.Vpc.from_vpc_attributes(stack, "Vpc", availability_zones=["us-east-1a"], **ids)
        if imported
        else ec2.Vpc(stack, "Vpc", nat_gateways=0)
    )
    workflow(stack, vpc=vpc)

    (warning,) = synth(stack)[1]
    assert "surestep doctor --stack Shop" in warning


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (lambda s, key: {"secrets": {"db": {"agent": key, "undoer": key}}}, "hold the undoer's"),
        (lambda s, key: {"secrets": {"a": {"agent": key}, "b": {"executor": key}}}, "executor's"),
        (lambda s, key: {"secrets": {"db": key}}, "Say which roles"),
        (lambda s, key: {"secrets": {"db": {"recorder": key}}}, "The roles here"),
        (lambda s, key: {"secrets": {"DB URL": {"agent": key}}}, "lower-case words"),
        (lambda s, key: {"secrets": {"db": {"agent": "hunter2"}}}, "not a value"),
        (lambda s, key: {"vpc_subnets": PUBLIC}, "need a vpc"),
        (
            lambda s, key: {"queue": sqs.Queue(s, "Q", visibility_timeout=Duration.seconds(5))},
            "needs at least 30",
        ),
    ],
)
def test_a_mistake_is_refused_with_a_sentence(arguments, said):
    stack = new_stack()

    with pytest.raises(SettingsError, match=said) as raised:
        workflow(stack, **arguments(stack, secret(stack, "key")))
    assert "hunter2" not in str(raised.value)


def test_a_secret_that_is_read_at_import_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SURESTEP_SECRET_DATABASE_URL", "postgresql://localhost")
    (tmp_path / "eager.py").write_text('import surestep\nURL = surestep.secret("database_url")')

    with pytest.raises(SettingsError, match="is called at import"):
        VerifiedWorkflow(new_stack(), "Flow", workflow="eager:workflow", source=tmp_path)


def test_a_hidden_parameter_is_in_no_description_and_each_deploy_publishes_its_value():
    def versions():
        stack = new_stack()
        token = CfnParameter(stack, "Token", no_echo=True).value_as_string
        workflow(stack, PLANNED, environment={"TOKEN": token})
        return of_type(synth(stack)[0], "Lambda::Version")

    first, second = versions(), versions()
    assert "Token" not in json.dumps(first)
    assert first.keys().isdisjoint(second)


@pytest.mark.parametrize("page", ["docs/deploy.md", "docs/starting-runs.md"])
def test_the_pages_app_synthesizes(page):
    code = example(page, "VerifiedWorkflow(")
    code = code.replace("orders:workflow", PLANNED).replace('"src"', repr(str(SOURCE)))
    exec(code, {"stack": (stack := new_stack()), "VerifiedWorkflow": VerifiedWorkflow})

    resources, warnings = synth(stack)
    own = "EC2::SecurityGroupIngress" if "deploy" in page else "Lambda::EventSourceMapping"
    assert (len(of_type(resources, own)), warnings) == (1, [])
