"""The MCP endpoint, behind a Function URL with IAM auth."""

from surestep.aws.settings import Environment
from surestep.handlers import Event, LambdaContext, entry_point
from surestep.jobs.server import serve


@entry_point
def handler(event: Event, context: LambdaContext) -> Event:
    return serve(Environment.read(), event, context)
