"""Starts the run of a message that came early, once it can. It has no access to the backend."""

from datetime import datetime

from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from surestep.aws.intake import retry_kept
from surestep.aws.settings import Environment
from surestep.handlers import Event, LambdaContext, entry_point


@entry_point
def handler(event: Event, context: LambdaContext) -> Event:
    message, started = SQSRecord(event["message"]), datetime.fromisoformat(event["started"])
    return {"wait": retry_kept(Environment.read(), message, event["execution"], started)}
