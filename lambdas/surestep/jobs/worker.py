"""Runs one job and stores its answer."""

import asyncio
import inspect
import json
from typing import Any

from pydantic import ConfigDict, validate_call
from pydantic_core import to_json

from surestep import aws
from surestep.engine.context import Context
from surestep.engine.ledger import Ledger
from surestep.engine.run import Run
from surestep.error_bodies import is_only_error
from surestep.error_texts import has_stack_trace
from surestep.jobs import registry
from surestep.jobs.store import Job, JobStore
from surestep.observability import logger, named
from surestep.payloads import PayloadStore
from surestep.replies import Refused, Reply
from surestep.settings import Environment
from surestep.values import as_json, as_text

MAX_INLINE_BYTES = 20_000


def work(env: Environment, handle: str) -> None:
    store = JobStore(env)
    if not (job := store.get(handle)):
        raise LookupError(f"There is no job {handle}.")
    logger.append_keys(run_id=job.run_id, step=job.step, attempt=job.attempt, tool=job.tool)
    if job.answer().status != "PENDING":
        return
    try:
        reply = _offloaded(_call(env, job), PayloadStore(env.bucket, job.run_id))
    except Refused as refusal:
        reply = Reply.failed(str(refusal))
    except Exception as error:
        logger.exception("The job raised")
        reply = Reply.failed(f"The job raised {named(error)}.")
    store.finish(handle, reply)
    logger.info("Job ended", status=reply.status)


def _call(env: Environment, job: Job) -> Reply:
    function = registry.load(env.jobs.split(","))[job.tool]
    arguments: dict[str, Any] = json.loads(job.arguments)
    if "ctx" in inspect.signature(function).parameters:
        arguments["ctx"] = _context(env, job)
    config = ConfigDict(arbitrary_types_allowed=True)
    result = validate_call(config=config)(function)(**arguments)
    return _reply(asyncio.run(result) if inspect.iscoroutine(result) else result)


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


def _context(env: Environment, job: Job) -> Context:
    ledger = Ledger(aws.table(env.ledger))
    if env.chaos and (record := ledger.find_run(job.run_id)):
        return Run(env, ledger, record).context(job.step, job.attempt)
    return Context(job.run_id, job.step, job.attempt, env.bucket, ledger)


def _offloaded(reply: Reply, payloads: PayloadStore) -> Reply:
    if len(data := to_json(reply.data)) <= MAX_INLINE_BYTES:
        return reply
    text = reply.data if isinstance(reply.data, str) else data.decode()
    return reply.model_copy(update={"data": payloads.put_text(text)})
