from aws_cdk import App, CfnOutput, Stack

from surestep_cdk import Jobs, VerifiedWorkflow, fenced_table
from surestep_cdk.storage import table as plain_table

WORKFLOWS = {
    "Tickets": ("tickets:workflow", "../../examples/tickets/src"),
    "FailOpen": ("notes:fail_open", "src"),
    "Notes": ("notes:notes", "src"),
    "Seats": ("seats:workflow", "src"),
}

app = App()
stack = Stack(app, "Own")
table = fenced_table(stack, "Table")
environment = dict.fromkeys(("NOTES_TABLE", "SEATS_TABLE"), table.table_name) | {"TICKETS_URL": ""}
for id, (workflow, source) in WORKFLOWS.items():
    made = VerifiedWorkflow(stack, id, workflow=workflow, source=source, environment=environment)
    table.grant(made.executor, "dynamodb:PutItem")
    table.grant(made.verifier, "dynamodb:Query")
    table.grant(made.undoer, "dynamodb:Query", "dynamodb:UpdateItem")

parcels = plain_table(stack, "Parcels", "parcel_id")
code = {"source": "src", "environment": {"PARCELS_TABLE": parcels.table_name}}
jobs = Jobs(stack, "Jobs", functions=["parcels:weigh"], **code)
clerk = VerifiedWorkflow(stack, "Clerk", workflow="parcels:clerk", jobs=jobs, **code)
parcels.grant(clerk.agent, "dynamodb:GetItem")
for made in (clerk, VerifiedWorkflow(stack, "Dispatch", workflow="parcels:dispatch", **code)):
    parcels.grant(made.verifier, "dynamodb:GetItem")
    parcels.grant(made.executor, "dynamodb:UpdateItem")
    parcels.grant(made.undoer, "dynamodb:UpdateItem")
CfnOutput(stack, "ParcelsTableName", value=parcels.table_name)

deals = plain_table(stack, "DealTable", "deal_id")
code = {"source": "src", "environment": {"DEALS_TABLE": deals.table_name}}
chat = VerifiedWorkflow(stack, "Deals", workflow="deals:chat", **code)
deals.grant(chat.verifier, "dynamodb:GetItem")
deals.grant(chat.executor, "dynamodb:GetItem", "dynamodb:PutItem")
CfnOutput(stack, "DealsTableName", value=deals.table_name)

inn = plain_table(stack, "InnTable", "id")
code = {"source": "src", "environment": {"INN_TABLE": inn.table_name}}
desk = VerifiedWorkflow(stack, "Inn", workflow="inn:workflow", **code)
inn.grant(desk.verifier, "dynamodb:GetItem")
inn.grant(desk.executor, "dynamodb:UpdateItem", "dynamodb:PutItem")
inn.grant(desk.undoer, "dynamodb:UpdateItem", "dynamodb:PutItem", "dynamodb:DeleteItem")
CfnOutput(stack, "InnTableName", value=inn.table_name)
app.synth()
