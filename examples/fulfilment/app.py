from aws_cdk import App, Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_rds as rds
from aws_cdk import aws_secretsmanager as secretsmanager

from surestep_cdk import VerifiedWorkflow

app = App()
stack = Stack(app, "Fulfilment")

# The NAT gateway is the way to the payment service and to Secrets Manager.
vpc = ec2.Vpc(stack, "Vpc", max_azs=2, nat_gateways=1)
vpc.add_gateway_endpoint("DynamoDb", service=ec2.GatewayVpcEndpointAwsService.DYNAMODB)
vpc.add_gateway_endpoint("S3", service=ec2.GatewayVpcEndpointAwsService.S3)

database = rds.DatabaseInstance(
    stack,
    "Shop",
    engine=rds.DatabaseInstanceEngine.postgres(version=rds.PostgresEngineVersion.VER_17),
    instance_type=ec2.InstanceType("t4g.small"),
    database_name="shop",
    storage_encrypted=True,
    vpc=vpc,
)


def by_role(name: str) -> dict[str, secretsmanager.ISecret]:
    """Two secrets that you store yourself. The verifier's can only read."""
    writer, reader = (
        secretsmanager.Secret.from_secret_name_v2(stack, f"{name}-{to}", f"fulfilment/{to}/{name}")
        for to in ("writer", "reader")
    )
    return {"executor": writer, "undoer": writer, "verifier": reader}


flow = VerifiedWorkflow(
    stack,
    "Fulfilment",
    workflow="fulfilment:workflow",
    source="src",
    environment={"PAYMENTS_URL": app.node.try_get_context("payments_url") or ""},
    vpc=vpc,
    secrets={name: by_role(name) for name in ("database_url", "payments_key")},
)
database.connections.allow_default_port_from(flow.connections)
app.synth()
