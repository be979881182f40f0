"""Runs a step's agent. It cannot write verdicts or receipts."""

import copy
import time
from functools import cache

from aws_lambda_powertools.utilities.typing import LambdaContext
from botocore.config import Config
from strands.models import BedrockModel

from surestep.engine.execute import execute
from surestep.handlers.tasks import Event, begin
from surestep.models import sampling
from surestep.observability import logger, tags

SECONDS_TO_REPORT = 8


@logger.inject_lambda_context(clear_state=True)
def handler(event: Event, context: LambdaContext) -> Event:
    deadline = time.monotonic() + context.get_remaining_time_in_millis() / 1000 - SECONDS_TO_REPORT
    task, run = begin(event)
    # The client is slow to make and is shared; what an attempt sets on the model is its own.
    model = copy.copy(_bedrock(run.env.model, run.env.reply_tokens, run.env.attempt_seconds))
    model.config = copy.deepcopy(model.config)
    model.update_config(request_metadata=tags(run.id, task.cursor.step, task.cursor.attempt))
    return execute(run, task.cursor, model, deadline).model_dump()


@cache
def _bedrock(model_id: str, reply_tokens: int, attempt_seconds: int) -> BedrockModel:
    # The guards own model retries, so botocore makes one try.
    config = Config(
        connect_timeout=5, read_timeout=attempt_seconds, retries={"total_max_attempts": 1}
    )
    return BedrockModel(
        model_id=model_id,
        max_tokens=reply_tokens,
        streaming=False,
        boto_client_config=config,
        **sampling(model_id),
    )
