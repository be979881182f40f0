from aws_cdk import App, CfnOutput, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sqs as sqs

from surestep_cdk import VerifiedWorkflow
from surestep_cdk.storage import table

# As `cdk init` sets it.
app = App(context={"@aws-cdk/core:defaultCrossStackReferences": "weak"})
accounts = table(Stack(app, "BankData"), "Accounts", "account_id")
stack = Stack(app, "Bank")
code = {"source": "src", "environment": {"ACCOUNTS_TABLE": accounts.table_name}}
unheard = sqs.DeadLetterQueue(max_receive_count=1, queue=sqs.Queue(stack, "Unheard", fifo=True))
turns = sqs.Queue(stack, "Turns", fifo=True, dead_letter_queue=unheard)
teller = VerifiedWorkflow(stack, "Teller", workflow="accounts:teller", queue=turns, **code)
planned = VerifiedWorkflow(stack, "Planned", workflow="accounts:planned", **code)
for made in (teller, planned):
    accounts.grant(made.verifier, "dynamodb:GetItem")
    accounts.grant(made.executor, "dynamodb:UpdateItem")
    accounts.grant(made.undoer, "dynamodb:UpdateItem")
CfnOutput(stack, "AccountsTableName", value=accounts.table_name)

for name, grant in {
    "Caller": planned.grant_start,
    "Approver": planned.grant_approve,
    "Operator": planned.grant_operate,
}.items():
    role = iam.Role(stack, name, assumed_by=iam.AccountRootPrincipal())
    grant(role)
    CfnOutput(stack, f"{name}Role", value=role.role_name)
app.synth()
