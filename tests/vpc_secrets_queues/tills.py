"""The values that the app in project/ is given, and ways to read its table and its queues."""

import json
from pathlib import Path

from support import eventually
from surestep import aws_clients

PROJECT = Path(__file__).with_name("project")
PASSWORDS = ["wr1te-Only%2Fpw", "wr1te-Only/pw", "r3ad-Only-pw"]
WRITER = f"postgresql://writer:{PASSWORDS[0]}@127.0.0.1/shop"
READER = f"postgresql://reader:{PASSWORDS[2]}@127.0.0.1/shop"
VALUES = {
    "SURESTEP_SECRET_DATABASE_URL": WRITER,
    "SURESTEP_SECRET_DATABASE_URL__VERIFIER": READER,
    "SURESTEP_SECRET_TILL_VENDOR": '{"id": "v-7"}',
    "SURESTEP_SECRET_TILL_LICENCE": "licence-7",
    "SURESTEP_PARAMETER_BRANCH": "north",
    "SURESTEP_PARAMETER_TILL_MOTTO": 'say "hello"',
    "SURESTEP_PARAMETER_TILL_COLOUR": "green",
}


def row(stack, till_id):
    table = aws_clients.table(stack.outputs["TillsTableName"])
    return table.get_item(Key={"till_id": till_id}).get("Item", {})


def send(stack, body, run_id=None, *, to="Till", attributes=None, **more):
    """The message's id."""
    attributes = dict(attributes or {})
    if run_id is not None:
        attributes["run_id"] = {"DataType": "String", "StringValue": run_id}
    return stack.client("sqs").send_message(
        QueueUrl=stack.outputs[f"{to}IntakeQueueUrl"],
        MessageBody=body if isinstance(body, str) else json.dumps(body),
        MessageAttributes=attributes,
        **more,
    )["MessageId"]


def drained(stack, to="Till"):
    def is_empty():
        counts = stack.client("sqs").get_queue_attributes(
            QueueUrl=stack.outputs[f"{to}IntakeQueueUrl"], AttributeNames=["All"]
        )["Attributes"]
        waiting = ("ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible")
        return all(counts[name] == "0" for name in waiting)

    eventually(is_empty, seconds=120)


def dead_letters(stack, of="Till"):
    """Takes them all: each one's attributes, by its body."""
    sqs, url, found = stack.client("sqs"), stack.outputs[f"{of}DeadLettersUrl"], {}
    asking = {"QueueUrl": url, "MessageAttributeNames": ["All"]}
    while messages := sqs.receive_message(**asking).get("Messages"):
        for message in messages:
            sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
            found[message["Body"]] = {
                name: given.get("StringValue", given.get("BinaryValue"))
                for name, given in message.get("MessageAttributes", {}).items()
            }
    return found


def executions(stack, workflow="till"):
    pages = stack.client("stepfunctions").get_paginator("list_executions")
    return list(pages.paginate(stateMachineArn=stack.machine(workflow)).search("executions[].name"))
