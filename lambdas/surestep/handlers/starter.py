"""Starts a run for each message of a queue. It has no access to the backend."""

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    SqsFifoPartialProcessor,
    process_partial_response,
)
from aws_lambda_powertools.utilities.batch.types import PartialItemFailureResponse
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord

from surestep.aws.intake import take_message
from surestep.aws.settings import Environment
from surestep.handlers import Event, LambdaContext, entry_point
from surestep.observability import logger


@entry_point
def handler(event: Event, context: LambdaContext) -> PartialItemFailureResponse:
    # In a FIFO queue, a message that must be tried again keeps the rest of its group behind it.
    is_fifo = event["Records"][0]["eventSourceARN"].endswith(".fifo")
    processor = (
        SqsFifoPartialProcessor(skip_group_on_error=True)
        if is_fifo
        else BatchProcessor(EventType.SQS)
    )
    return process_partial_response(event, _take, processor, context)


def _take(record: SQSRecord) -> None:
    try:
        take_message(Environment.read(), record)
    except Exception:
        logger.exception("The message will be delivered again")
        raise
