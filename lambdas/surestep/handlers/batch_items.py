"""Starts and watches the run of one item of a batch. It has no access to the backend."""

from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.aws.settings import Environment
from surestep.batches.items import look
from surestep.batches.records import Watch
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, object], context: LambdaContext) -> dict[str, object]:
    watch = Watch.model_validate(event["watch"])
    logger.append_keys(batch=watch.page.batch, item=watch.item.number)
    return look(Environment.read(), watch).model_dump(mode="json")
