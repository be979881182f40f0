"""Starts the run of a message that came early, once it can. It has no access to the backend."""

from datetime import datetime

from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.aws.intake import take_kept
from surestep.aws.settings import Environment
from surestep.handlers.tasks import Event
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: Event, context: LambdaContext) -> Event:
    message, started = SQSRecord(event["message"]), datetime.fromisoformat(event["started"])
    return {"wait": take_kept(Environment.read(), message, event["execution"], started)}
