"""An agent that chooses its calls by the dice, so a repeated invocation says something else."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from simulation.effects.scenario import Call, any_call
from simulation.scenario import Fault
from surestep.core.records import PlannedStep, Report
from surestep.core.terms import StopReason, WaitFor
from surestep.engine.answers import NOT_SENT, reply_for
from surestep.engine.attempt import Conversing, Suspend
from surestep.engine.effect_step import EffectStep
from surestep.engine.planning import planned_call

if TYPE_CHECKING:
    from simulation.effects.site import Site

MOST_CALLS = 6


class Chooser:
    """Its last words list each call, and what it was told of it. The checker reads those."""

    def __init__(self, site: "Site") -> None:
        self.site, self.dice = site, site.dice

    def effects(self, workflow: object) -> Callable[[str, Any], EffectStep | None]:
        gone = self.site.gone
        return lambda name, call: None if name == gone else self.site.tools.step(Call(*call))

    def converse(self, work: Conversing) -> Report:
        memory = work.progress.agent = work.progress.agent or {"done": 0, "calls": []}
        calls = memory["calls"]
        if owed := work.progress.owed:
            calls[-1][1] = self._hear(work, owed[1])
            work.progress.owed = None
        if self.dice.strikes(Fault.SUSPENDS, True):
            raise Suspend(self.dice.random.choice((WaitFor.JOB, WaitFor.MODEL)), "Busy.")
        while call := self._choose(memory):
            calls.append([call, "blocked"])
            work.calls.append(self._as_step(call))
            if not work.calls[-1].blocked:
                work.progress.owed = "id", len(calls)
                return Report(stop=StopReason.CALLED)
        if self.site.job.fails:
            return Report(stop=StopReason.ERROR, error="The model is down.")
        return Report(stop="end_turn", claimed=json.dumps(calls), claimed_done=True)

    def _hear(self, work: Conversing, step: int) -> str:
        try:
            reply = reply_for(work.run, step)
        except ConnectionError:
            self.dice.all_recoverable = False  # Any error in an agent ends its run.
            raise
        self.site.clock.log(f"the model is told of step {step}: {reply.status} {reply.message}")
        if reply.status == "SUCCESS":
            self.site.outcome.successes.append((step, self.site.clock.time))
            return "made"
        told = {text: outcome.value for outcome, text in NOT_SENT.items()}
        return told.get(reply.message, "refused")

    def _choose(self, memory: dict[str, Any]) -> Call | None:
        strikes, random, script = self.dice.strikes, self.dice.random, self.site.job.calls
        if 0 < len(memory["calls"]) < MOST_CALLS:
            if strikes(Fault.CALLS_AGAIN):
                return Call(*random.choice(memory["calls"])[0])
            if strikes(Fault.CALLS_ANOTHER_TOOL):
                return any_call(random, self.site.scenario.tools)
        memory["done"] += 1 + strikes(Fault.SKIPS_A_WRITE)
        if memory["done"] > len(script):
            return None
        call: Call = script[memory["done"] - 1]
        return any_call(random, (call.tool,)) if strikes(Fault.WRONG_VALUE) else call

    def _as_step(self, call: Call) -> PlannedStep:
        step = planned_call(self.site.tools.step(call), json.dumps(call))
        blocked = self.dice.strikes(Fault.BAD_ARGUMENTS)
        return step.model_copy(update={"blocked": "A hook cancelled it."}) if blocked else step
