"""Surestep's two ways to run the job, as strategies. No read lags, so nothing has to settle."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from surestep import Receipt, run_here
from surestep_lab.hard.job import ADDRESS, CHARGE, DELIVERY, Claim, Job, Strategy
from surestep_lab.hard.on_surestep import workflow

PARTS = {"change_address": ADDRESS, "book_delivery": DELIVERY, "charge_fee": CHARGE}
# For `trial`: longer than a whole run takes on the offline stack.
MACHINE_STALL_SECONDS = 8
# Each offline stack of a process needs a name of its own.
_STAGES = map(str, count(1))


def in_this_process(job: Job) -> Claim:
    """By `run_here`."""
    return claim_of(run_here(workflow, job, run_id=job.id, settle_seconds=0))


@contextmanager
def state_machine() -> Iterator[Strategy]:
    """By the deployed state machine, on an offline stack that lasts for the `with` block.

    Call `surestep_cli.local.isolation.isolate` first, as for any offline stack.
    """
    from surestep_cli.local.stack import LocalStack
    from surestep_cli.local.synth import Project

    project, context = Project(Path(__file__).parent), {"stage": next(_STAGES)}
    with LocalStack(project, context=context, waits={"settle_seconds": 0}) as stack:
        stack.warm(workflow.name)
        yield lambda job: claim_of(stack.run(workflow.name, job.model_dump(), job.id).receipt)


def claim_of(receipt: Receipt) -> Claim:
    """Raises ValueError for a run that never began its work."""
    if receipt.status == "verified":
        return Claim("done")
    if receipt.status == "failed":
        return Claim("failed")
    if receipt.status == "needs_attention":
        return Claim("flagged", frozenset(PARTS[left.label] for left in receipt.left_behind))
    raise ValueError(f"The run ended {receipt.status}: {receipt.reason}")
