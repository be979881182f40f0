"""Runs a workflow's own read-back and undo after a run, with faults off.

It is a handler so that this code gets a function's environment, which reaches loopback only.
"""

import time
from typing import Any

from surestep.core.cursor import FENCE_FOR_GOOD
from surestep.engine.reads import read
from surestep.engine.run import Run
from surestep.on_aws.world import world_of
from surestep.settings import Environment


def handler(event: dict[str, Any], context: object) -> Any:
    env = Environment.read().model_copy(update={"chaos": False})
    run = Run.load(world_of(env), event["run_id"])
    attempts = {int(step): attempt for step, attempt in event["attempts"].items()}
    steps = {number: step for number in attempts if (step := run.step(number))}
    if event["do"] == "read":
        return {n: read(steps[n], run.context(n, attempts[n])).found for n in attempts}
    for number in sorted(attempts, reverse=True):
        if not steps[number].irreversible:
            steps[number].undo(run.context(number, FENCE_FOR_GOOD))
    time.sleep(max((step.visible_within or 0 for step in steps.values()), default=0))
    return None
