from aws_cdk import App, CfnOutput, Stack

from surestep_cdk import VerifiedWorkflow
from surestep_cdk.storage import table

app = App()
stack = Stack(app, "Pinboard")
pins = table(stack, "Pins", "name")
environment = {"PINS_TABLE": pins.table_name}
made = VerifiedWorkflow(
    stack, "Board", workflow="pinboard:board", source="src", environment=environment
)
pins.grant(made.verifier, "dynamodb:GetItem")
pins.grant(made.executor, "dynamodb:PutItem")
pins.grant(made.undoer, "dynamodb:DeleteItem")
CfnOutput(stack, "PinsTableName", value=pins.table_name)
app.synth()
