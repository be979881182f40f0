"""Which runs of effects have to end well, so that refusing or naming everything cannot pass."""

from collections.abc import Iterator

from simulation.checker import HARMLESS
from simulation.effects.checker import Outcome
from simulation.effects.scenario import PLACED, VALUES, Job, Scenario, wanted_by
from simulation.scenario import Dice, Fault

LEAVES_NO_DOUBT = {
    *(Fault.REFUSES, Fault.DECLINES, Fault.VETOES, Fault.SUSPENDS, Fault.BAD_ARGUMENTS),
    *(Fault.SKIPS_A_WRITE, Fault.WRONG_VALUE, Fault.CALLS_AGAIN, Fault.CALLS_ANOTHER_TOOL),
}


def timid(scenario: Scenario, dice: Dice, outcomes: list[Outcome]) -> Iterator[str]:
    struck, statuses = [fault.name for fault in dice.struck], [one.status for one in outcomes]
    recoverable = dice.all_recoverable and sum(f not in HARMLESS for f in dice.struck) <= 1
    agreed = not scenario.need_approval or scenario.approver in ("prompt", "slow")
    possible = agreed and all(map(_can_verify, scenario.jobs))
    # The second of two runs may find its work done, or its record held for too long.
    alone = len(outcomes) == 1 or scenario.tools == ("refund",)
    if recoverable and possible and alone and set(statuses) != {"verified"}:
        yield f"gave up: {statuses} after {struck}"
    tidy = not scenario.irreversible and LEAVES_NO_DOUBT.issuperset(dice.struck)
    if tidy and "needs_attention" in statuses:
        yield f"false alarm: needs_attention after {struck}"


def _can_verify(job: Job) -> bool:
    calls = [call for n, call in enumerate(job.calls, 1) if n not in job.skips]
    deleted = [(n, call.order) for n, call in enumerate(calls) if call.tool == "delete"]
    if job.fails or any(call.order == order for n, order in deleted for call in calls[n + 1 :]):
        return False
    if any(call.order == PLACED for call in calls) and calls[0].tool != "place":
        return False
    changes = any(not c.order or set(wanted_by([c]).values()) != {VALUES[0]} for c in calls)
    return changes or (bool(calls) and not job.agent)
