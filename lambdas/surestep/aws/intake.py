"""Makes one run of an SQS message, or sets the message aside as one that never can be a run."""

import base64
import json
from datetime import UTC, datetime
from typing import Any

from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from botocore.exceptions import BotoCoreError, ClientError
from pydantic_core import from_json

from surestep import aws_clients
from surestep.aws.early_messages import TooEarly, keep, next_pause
from surestep.aws.settings import Environment
from surestep.aws.starting import check_request, check_run_id, execution_arn, start_run
from surestep.aws.world import world_of
from surestep.core.verdicts import shorten
from surestep.engine.contract import AgentWorkflow, ContractError
from surestep.engine.reads import log_failure
from surestep.engine.validate import AFTER_KEY, RUN_ID, Start, plan_run
from surestep.engine.world import Rejected, World
from surestep.observability import logger, named
from surestep.problems import BadInput

ID_ATTRIBUTE = "run_id"
REASON_ATTRIBUTE = "surestep_reason"


def take(env: Environment, message: SQSRecord) -> None:
    """Returns once the message may be deleted. If it raises, the message is delivered again."""
    try:
        _start(env, message)
    except TooEarly as early:
        keep(env.waiting_machine, message, early.run_id)
        logger.info("The message is kept until the run that it continues has ended")
    except BadInput as bad:
        _set_aside(env.dead_letters, message, str(bad))


def take_kept(env: Environment, message: SQSRecord, execution: str, started: datetime) -> int:
    """For the execution that keeps an early message. The seconds until its next look, or 0."""
    try:
        try:
            _start(env, message)
        except TooEarly as early:
            return next_pause(early, execution, started)
    except BadInput as bad:
        _set_aside(env.dead_letters, message, str(bad))
    return 0


def _start(env: Environment, message: SQSRecord) -> None:
    logger.append_keys(message_id=message.message_id, run_id=None)
    chosen = _attributes(message).get(ID_ATTRIBUTE)
    # A message keeps its id however often it is delivered.
    run_id = chosen.get("StringValue", "") if chosen else f"sqs-{message.message_id}"
    logger.append_keys(run_id=check_run_id(run_id))
    try:
        request = from_json(message.body, allow_inf_nan=False)
    except ValueError as error:
        raise BadInput(f"The body is not JSON: {error}.") from None
    check_request(request)
    world = world_of(env)
    # What was valid when its run began may not be by now, such as a date.
    if not world.ledger.find_run(run_id):
        _check(world, env.state_machine, run_id, request)
    sfn, table = aws_clients.client("stepfunctions"), aws_clients.table(env.ledger)
    start_run(sfn, table, env.state_machine, world.name, run_id, request)
    logger.info("The message has its run")


def _check(world: World, machine: str, run_id: str, request: dict[str, Any]) -> None:
    """As the run's first task would. A rejected run would use up the id, and drop the message."""
    workflow = world.workflow()
    if isinstance(workflow, AgentWorkflow):
        _check_turn(world, run_id, request.get(AFTER_KEY))
    start = Start(
        execution=execution_arn(machine, run_id), started=datetime.now(UTC), input=request
    )
    try:
        plan_run(world, workflow, start)
    except (Rejected, ContractError) as error:
        raise BadInput(f"The workflow rejects it: {error}") from None
    except (ImportError, BotoCoreError, ClientError):
        raise  # No fault of the message.
    except Exception as error:
        log_failure("The workflow raised", error, private=True)
        raise BadInput(f"The workflow's own code raised {named(error)}.") from None


def _check_turn(world: World, run_id: str, after: object) -> None:
    """Raises TooEarly. The workflow rejects an `after` that can name no earlier run."""
    if isinstance(after, str) and RUN_ID.fullmatch(after) and after != run_id:
        earlier = world.ledger.find_run(after)
        if not earlier or earlier.open_workflow:
            raise TooEarly(run_id, after, has_begun=bool(earlier))


def _set_aside(url: str, message: SQSRecord, reason: str) -> None:
    """At once: a redrive policy would hold up a FIFO group, and the queue may have none."""
    copy: dict[str, Any] = {"QueueUrl": url, "MessageBody": message.body}
    if url.endswith(".fifo"):
        group = message.attributes.message_group_id
        copy |= {"MessageGroupId": group, "MessageDeduplicationId": message.message_id}
    # Escaped, because a reason may quote a key with a character that SQS does not take.
    text = json.dumps(shorten(reason, 1_000))[1:-1]
    why = {REASON_ATTRIBUTE: {"DataType": "String", "StringValue": text}}
    sqs, own = aws_clients.client("sqs"), _attributes(message)
    try:
        sqs.send_message(**copy, MessageAttributes=own | why)
    except ClientError as error:
        if error.response["Error"]["Code"] != "InvalidParameterValue":
            raise
        # It was at the limit of size or of attributes already.
        sqs.send_message(**copy, MessageAttributes=own)
    # Not the reason, which may quote the body.
    logger.warning("A bad message went to the dead-letter queue")


def _attributes(message: SQSRecord) -> dict[str, dict[str, Any]]:
    """As SendMessage takes them."""
    return {
        name: {"DataType": given["dataType"]}
        | (
            {"BinaryValue": base64.b64decode(given["binaryValue"])}
            if given["dataType"].startswith("Binary")
            else {"StringValue": given["stringValue"]}
        )
        for name, given in (message.get("messageAttributes") or {}).items()
    }
