from aws_cdk import App, CfnOutput, Stack

from surestep_cdk import Batch, VerifiedWorkflow, fenced_table

app = App()
stack = Stack(app, "Credits")
table = fenced_table(stack, "Table")
credit = VerifiedWorkflow(
    stack,
    "Credit",
    workflow="credit:workflow",
    source="src",
    environment={"CREDITS_TABLE": table.table_name},
)
table.grant(credit.executor, "dynamodb:PutItem")
table.grant(credit.verifier, "dynamodb:Query")
table.grant(credit.undoer, "dynamodb:Query", "dynamodb:UpdateItem")
Batch(stack, "Batch", workflow=credit)
CfnOutput(stack, "CreditsTable", value=table.table_name)
app.synth()
