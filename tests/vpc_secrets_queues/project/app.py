"""An app as a team with a real backend writes it: a network, a database, secrets and queues."""

import aws_cdk as cdk
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_rds as rds
from aws_cdk import aws_secretsmanager as secrets
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_ssm as ssm

from surestep_cdk import VerifiedWorkflow
from surestep_cdk.storage import table

app = cdk.App()
env = cdk.Environment(account="111122223333", region="eu-west-1")

data = cdk.Stack(app, "TillData", env=env)
vpc = ec2.Vpc(data, "Vpc", max_azs=2, nat_gateways=1, restrict_default_security_group=True)
group = ec2.SecurityGroup(data, "Clients", vpc=vpc)
database = rds.DatabaseInstance(
    data, "Database", engine=rds.DatabaseInstanceEngine.POSTGRES, vpc=vpc
)
database.connections.allow_default_port_from(group)
database.add_rotation_single_user()
ssm.StringParameter(data, "Shelf", parameter_name="/till/shelf", string_value="top")
tills = table(data, "Tills", "till_id")

stack = cdk.Stack(app, "Till", env=env)
reader = secrets.Secret.from_secret_name_v2(stack, "Reader", "till/reader")
writer = database.secret
licence = secrets.Secret.from_secret_name_v2(stack, "Licence", "till/licence")
colour = ssm.StringParameter.from_string_parameter_name(stack, "Colour", "/till/colour")
till = VerifiedWorkflow(
    stack,
    "Till",
    workflow="till:till",
    source="src",
    environment={
        "TILLS_TABLE": tills.table_name,
        "DATABASE_AT": database.instance_endpoint.socket_address,
        "DATABASE_USER": writer.secret_value_from_json("username").unsafe_unwrap(),
        "BRANCH": cdk.CfnParameter(stack, "Branch").value_as_string,
        "CURRENCY": cdk.CfnParameter(stack, "Currency", default="EUR").value_as_string,
        "SHELF": ssm.StringParameter.value_for_string_parameter(stack, "/till/shelf"),
        "MOTTO": ssm.StringParameter.value_from_lookup(stack, "/till/motto"),
        "VENDOR": cdk.SecretValue.secrets_manager("till/vendor", json_field="id").unsafe_unwrap(),
    },
    vpc=vpc,
    security_groups=[group],
    secrets={"database_url": {"executor": writer, "undoer": writer, "verifier": reader}},
    queue=sqs.Queue(stack, "Sales"),
)
licence.grant_read(till.verifier)
colour.grant_read(till.verifier)

unpaid = sqs.Queue(stack, "Unpaid", fifo=True)
in_order = VerifiedWorkflow(
    stack,
    "InOrder",
    workflow="till:in_order",
    source="src",
    environment={"TILLS_TABLE": tills.table_name},
    vpc=ec2.Vpc.from_lookup(stack, "Shared", vpc_name="shared"),
    secrets={"card_key": {"executor": secrets.Secret(stack, "CardKey")}},
    queue=sqs.Queue(
        stack,
        "Ordered",
        fifo=True,
        dead_letter_queue=sqs.DeadLetterQueue(max_receive_count=5, queue=unpaid),
    ),
)
for workflow in (till, in_order):
    tills.grant(workflow.executor, "dynamodb:UpdateItem")
    tills.grant(workflow.verifier, "dynamodb:GetItem")
cdk.CfnOutput(stack, "TillsTableName", value=tills.table_name)
app.synth()
