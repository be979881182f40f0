from aws_cdk import App, CfnOutput, Stack

from surestep_cdk import VerifiedWorkflow
from surestep_cdk.storage import table

app = App()
stack = Stack(app, "Writes")
orders = table(stack, "Orders", "order_id")
for name in ("chosen", "planned"):
    moves = VerifiedWorkflow(
        stack,
        name.title(),
        workflow=f"moves:{name}",
        source="src",
        environment={"ORDERS_TABLE": orders.table_name},
    )
    orders.grant(moves.executor, "dynamodb:PutItem")
    orders.grant(moves.verifier, "dynamodb:GetItem")
CfnOutput(stack, "OrdersTable", value=orders.table_name)
app.synth()
