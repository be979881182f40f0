"""Opens and closes runs. It has no access to the backend."""

from surestep import aws_clients
from surestep.aws.executions import end_wait
from surestep.engine.approval import NotWaiting
from surestep.handlers import Event, LambdaContext, entry_point
from surestep.handlers.tasks import handle


@entry_point
def handler(event: Event, context: LambdaContext) -> Event:
    try:
        return handle(event, context, "recorder")
    except NotWaiting:
        # Failing would end the wait too, but Lambda would count an error and raise the alarm.
        end_wait(aws_clients.client("stepfunctions"), event["token"])
        return {}
