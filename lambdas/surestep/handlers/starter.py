"""Starts a run for each message of a queue. It has no access to the backend."""

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    SqsFifoPartialProcessor,
    process_partial_response,
)
from aws_lambda_powertools.utilities.batch.types import PartialItemFailureResponse
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.aws.intake import take
from surestep.aws.settings import Environment
from surestep.handlers.tasks import Event
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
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
        take(Environment.read(), record)
    except Exception:
        logger.exception("The message will be delivered again")
        raise
