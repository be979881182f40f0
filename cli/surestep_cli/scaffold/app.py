from aws_cdk import App, CfnOutput, Stack
from aws_cdk import aws_dynamodb as dynamodb

from surestep_cdk import VerifiedWorkflow, fenced_table

app = App()
stack = Stack(app, "Refunds")


def table(name: str, key: str) -> dynamodb.Table:
    made = dynamodb.Table(
        stack,
        name,
        partition_key=dynamodb.Attribute(name=key, type=dynamodb.AttributeType.STRING),
        billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
    )
    CfnOutput(stack, f"{name}Table", value=made.table_name)
    return made


refunds = table("Refunds", "order_id")
fences = fenced_table(stack, "Fences")
refund = VerifiedWorkflow(
    stack,
    "Refund",
    workflow="refund:workflow",
    source="src",
    environment={"REFUNDS_TABLE": refunds.table_name, "FENCES_TABLE": fences.table_name},
)
for used in (refunds, fences):
    used.grant_read_write_data(refund.executor)
    used.grant_read_data(refund.verifier)
    used.grant_read_write_data(refund.undoer)

customers = table("Customers", "customer_id")
accounts = VerifiedWorkflow(
    stack,
    "Accounts",
    workflow="accounts:workflow",
    source="src",
    environment={"CUSTOMERS_TABLE": customers.table_name},
)
customers.grant(accounts.agent, "dynamodb:GetItem")  # The model's function cannot write.
customers.grant(accounts.executor, "dynamodb:UpdateItem")
customers.grant(accounts.verifier, "dynamodb:GetItem")
customers.grant(accounts.undoer, "dynamodb:UpdateItem")

app.synth()
