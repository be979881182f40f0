from aws_cdk import App, CfnOutput, Stack

from surestep_cdk import Batch, VerifiedWorkflow, fenced_table
from surestep_cdk.storage import table

app = App()
stack = Stack(app, "Club")
tables = {
    "Members": table(stack, "Members", "id"),
    "Notes": fenced_table(stack, "Notes"),
    "Fences": fenced_table(stack, "Fences"),
}
code = {"source": "src", "environment": {k.upper(): t.table_name for k, t in tables.items()}}
desk = VerifiedWorkflow(stack, "Desk", workflow="club:desk", **code)
planned = VerifiedWorkflow(stack, "Planned", workflow="club:planned", **code)
Batch(stack, "Batch", workflow=planned)
for name, made in tables.items():
    CfnOutput(stack, f"{name}Table", value=made.table_name)
    for workflow in (desk, planned):
        made.grant_read_data(workflow.verifier)
        made.grant_read_write_data(workflow.executor)
        made.grant_read_write_data(workflow.undoer)
app.synth()
