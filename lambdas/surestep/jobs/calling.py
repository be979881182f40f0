"""Calls a job's function, and makes a reply of whatever comes of it."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, validate_call
from pydantic_core import to_json

from surestep.engine.context import Context
from surestep.observability import named
from surestep.payloads import PayloadStore
from surestep.replies import Refused, Reply
from surestep.values.error_bodies import has_stack_trace, is_only_error
from surestep.values.plain_json import as_json, as_text

logger = logging.getLogger(__name__)

MAX_INLINE_BYTES = 20_000


def call_job(function: Callable[..., Any], arguments: dict[str, Any], ctx: Context) -> Reply:
    if "ctx" in inspect.signature(function).parameters:
        arguments = arguments | {"ctx": ctx}
    try:
        result = validate_call(config=ConfigDict(arbitrary_types_allowed=True))(function)(
            **arguments
        )
        reply = _reply(asyncio.run(result) if inspect.iscoroutine(result) else result)
        return _offloaded(reply, ctx)
    except Refused as refusal:
        return Reply.failed(str(refusal))
    except Exception as error:
        logger.exception("The job raised")
        return Reply.failed(f"The job raised {named(error)}.")


def _reply(result: Any) -> Reply:
    """A job only reads, so to find nothing is an answer."""
    if isinstance(result, Exception):
        raise result
    if isinstance(result, Reply):
        if result.status == "PENDING":
            return Reply.failed("The job ended without a final answer.")
        return result.model_copy(update={"data": as_json(result.data)})
    data = as_json(result)
    if is_only_error(data):
        if has_stack_trace(text := as_text(data)):
            raise RuntimeError(text[:2000])
        return Reply(status="FAILED", message="The job reported a failure.", retry=False, data=data)
    empty = data in (None, "", [], {})
    return Reply.success(
        "The job is done, and found nothing." if empty else "The job is done.", data
    )


def _offloaded(reply: Reply, ctx: Context) -> Reply:
    if len(data := to_json(reply.data)) <= MAX_INLINE_BYTES:
        return reply
    text = reply.data if isinstance(reply.data, str) else data.decode()
    stored = PayloadStore(ctx.bucket, ctx.run_id, ctx.s3()).put_text(text)
    return reply.model_copy(update={"data": stored})
