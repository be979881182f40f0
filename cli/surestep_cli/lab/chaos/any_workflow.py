"""The generic faults on a workflow's example request."""

import random

from surestep.core.receipt import Receipt
from surestep.core.verdicts import Found
from surestep.faults.plan import GENERIC, NO_WRITE
from surestep_cli.lab.chaos.budget import fits_the_budget
from surestep_cli.lab.chaos.campaign import Grade, draw_faults
from surestep_cli.lab.subject import Request, Subject

# With no fence, these leave a write in doubt, and such a write is never sent again.
DOUBTFUL = {"write_error", "empty_reply", "lost_ack", "crash"}


class AnyCampaign:
    graded_by = "the workflow's own read-back, with faults off, and by which writes were dropped"

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.steps = subject.steps(subject.request)

    def draw(self, rng: random.Random) -> Request:
        steps = self.subject.writing_steps(self.subject.request)
        faults = draw_faults(rng, [(kind, step) for kind in GENERIC for step in steps])
        return self.subject.request | {"faults": faults}

    def recoverable(self, request: Request) -> bool:
        for fault in request["faults"]:
            step = self.steps[fault["step"] - 1]
            unsure = fault["kind"] in DOUBTFUL or step.visible_within is None or step.irreversible
            if (unsure and not step.fenced) or (
                step.max_attempts or 99
            ) < self.subject.env.attempts:
                return False
        return fits_the_budget(request["faults"], self.subject.env)

    def grade(self, request: Request, receipt: Receipt) -> Grade:
        if receipt.status != "verified":
            return Grade(orphans=len(self.subject.orphans(receipt)))
        found = list(self.subject.read_now(receipt).values())
        # True whatever the read-back says: no write of that step reached the backend.
        dropped = any(f["kind"] in NO_WRITE and f["times"] == "always" for f in request["faults"])
        return Grade(
            false_success=dropped or set(found) != {Found.MATCHES},
            # A surplus record is a mismatch; a generic grader cannot tell it from a wrong one.
            duplicates=found.count(Found.MISMATCH),
        )
