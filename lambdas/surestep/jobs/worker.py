"""Runs one job and stores its answer."""

import json

from surestep.aws.settings import Environment
from surestep.engine.context import Context
from surestep.engine.run import Run
from surestep.engine.world import World
from surestep.jobs import registry
from surestep.jobs.calling import call_job
from surestep.jobs.store import Job, JobStore
from surestep.observability import logger


def work(env: Environment, world: World, handle: str) -> None:
    store = JobStore(env)
    if not (job := store.get(handle)):
        raise LookupError(f"There is no job {handle}.")
    logger.append_keys(run_id=job.run_id, step=job.step, attempt=job.attempt, tool=job.tool)
    if job.answer().status != "PENDING":
        return
    function = registry.load(env.jobs.split(","))[job.tool]
    reply = call_job(function, json.loads(job.arguments), _context(world, job))
    store.finish(handle, reply)
    logger.info("Job ended", status=reply.status)


def _context(world: World, job: Job) -> Context:
    if record := world.ledger.find_run(job.run_id):
        return Run(world, record).context(job.step, job.attempt)
    return Context(job.run_id, job.step, job.attempt, world.bucket, world.ledger, world.s3)
