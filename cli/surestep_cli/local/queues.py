"""Stands in for Lambda's reading of a workflow's queue. moto's ignores partial failures."""

import base64
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from surestep_cli.local.functions import FunctionError, NotInvoked
from surestep_cli.local.synth import Template

MAPPING = "AWS::Lambda::EventSourceMapping"
STARTER = "surestep.handlers.starter.handler"


def without_readers(stack: str, template: Template) -> Template:
    """Also names each FIFO queue, since moto's own names lack the suffix that it asks for."""
    resources = {}
    for id, resource in template["Resources"].items():
        properties = resource.get("Properties", {})
        if resource["Type"] == "AWS::SQS::Queue" and properties.get("FifoQueue"):
            name = {"QueueName": f"{f'{stack}-{id}'[-75:]}.fifo"}
            resource = resource | {"Properties": name | properties}
        if not (resource["Type"] == MAPPING and _handler_of(properties, template) == STARTER):
            resources[id] = resource
    return template | {"Resources": resources}


def read_queue(sqs: Any, url: str, invoke: Callable[[Any], Any], stop: threading.Event) -> None:
    """Until `stop`, give `invoke` each batch, and delete the messages that it does not name."""
    name = url.rpartition("/")[2]
    with suppress(sqs.exceptions.QueueNameExists):  # Only an imported one is not there yet.
        fifo = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
        sqs.create_queue(QueueName=name, Attributes=fifo)
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]["QueueArn"]

    def deliver() -> None:
        messages = sqs.receive_message(
            QueueUrl=url,
            MaxNumberOfMessages=10,
            WaitTimeSeconds=1,
            AttributeNames=["All"],
            MessageAttributeNames=["All"],
        ).get("Messages", [])
        if not messages or stop.is_set():
            return
        answer = invoke({"Records": [_record(message, arn) for message in messages]})
        failed = {failure["itemIdentifier"] for failure in answer["batchItemFailures"]}
        for message in messages:
            if message["MessageId"] not in failed:
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])

    def loop() -> None:
        while not stop.is_set():
            # The whole batch comes back after its visibility timeout.
            with suppress(FunctionError, NotInvoked, sqs.exceptions.ReceiptHandleIsInvalid):
                deliver()

    threading.Thread(target=loop, daemon=True).start()


def _handler_of(mapping: dict[str, Any], template: Template) -> object:
    match mapping["FunctionName"]:
        case {"Ref": id} if id in template["Resources"]:
            return template["Resources"][id]["Properties"].get("Handler")
    return None


def _record(message: dict[str, Any], arn: str) -> dict[str, Any]:
    def attribute(given: dict[str, Any]) -> dict[str, str]:
        if "BinaryValue" in given:
            return {"binaryValue": base64.b64encode(given["BinaryValue"]).decode()}
        return {"stringValue": given["StringValue"]}

    return {
        "messageId": message["MessageId"],
        "receiptHandle": message["ReceiptHandle"],
        "body": message["Body"],
        "attributes": message["Attributes"],
        "messageAttributes": {
            name: attribute(given) | {"dataType": given["DataType"]}
            for name, given in message.get("MessageAttributes", {}).items()
        },
        "eventSource": "aws:sqs",
        "eventSourceARN": arn,
    }
