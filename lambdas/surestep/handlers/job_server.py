"""The MCP endpoint, behind a Function URL with IAM auth."""

from typing import Any

from aws_lambda_powertools.utilities.typing import LambdaContext

from surestep.aws.settings import Environment
from surestep.jobs.server import serve
from surestep.observability import logger


@logger.inject_lambda_context(clear_state=True)
def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, Any]:
    return serve(Environment.read(), event, context)
