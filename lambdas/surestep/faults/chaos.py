"""Wraps a run's steps in the faults that its request names."""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from surestep.core.receipt import FaultCount, Receipt
from surestep.core.records import RunRecord
from surestep.core.verdicts import Verdict
from surestep.engine.agent_workflow import AnyWorkflow
from surestep.engine.context import Context
from surestep.engine.contract import CodeStep, Step
from surestep.engine.requests import parse
from surestep.engine.world import Rejected, Wrapper
from surestep.faults import plan
from surestep.faults.counts import Counts
from surestep.faults.plan import FAULT_LIST, Fault, Faults, faults_of, with_faults
from surestep.settings import SCRIPTED_MODEL

KEY = "faults"


class _Injection(BaseModel):
    faults: list[Fault]


@dataclass(frozen=True)
class Chaos(Wrapper):
    counts: Counts
    die: Callable[[], None]
    """Ends the task as a crash would."""

    def take(self, fields: dict[str, Any]) -> dict[str, str]:
        if not (given := fields.pop(KEY, None)):
            return {}
        named = parse(_Injection, json.dumps({KEY: given})).faults
        if len(named) > plan.MAX_FAULTS:
            raise Rejected(f"faults: the limit is {plan.MAX_FAULTS}")
        return {KEY: FAULT_LIST.dump_json(named).decode()}

    def check(self, run: RunRecord, workflow: AnyWorkflow) -> None:
        known = (*plan.GENERIC, *plan.OWN_KINDS.get(workflow.request, ()), *plan.MODEL)
        for index, fault in enumerate(_named(run)):
            if fault.kind not in known:
                kinds = ", ".join(known)
                raise Rejected(f"faults[{index}].kind: unknown fault; use one of {kinds}")
            if fault.kind in plan.MODEL and run.model != SCRIPTED_MODEL:
                raise Rejected(f"faults[{index}].kind: {fault.kind} needs the scripted model")
            if fault.step > len(run.plan) and not run.agent:
                raise Rejected(f"faults[{index}].step: the request has only {len(run.plan)} steps")

    def context(self, run: RunRecord, ctx: Context) -> Context:
        named = _named(run)
        return with_faults(ctx, Faults(named, run.run_id, ctx.step, self.counts)) if named else ctx

    def step(self, run: RunRecord, step: Step) -> Step:
        if KEY not in run.extras:
            return step
        faulty, wrapped = copy.copy(step), _Wrapped(step, self.die)
        work = "write" if isinstance(step, CodeStep) else "agent"
        vars(faulty).update({name: getattr(wrapped, name) for name in ("read_back", "undo", work)})
        # Its default prompt is its attributes, which must not show these.
        vars(faulty)["prompt"] = step.prompt
        return faulty

    def agent(self, agent: Any, ctx: Context) -> None:
        from surestep.faults.hooks import ModelFaults

        # What was drawn for an earlier step does not last into this one.
        agent.state.delete(plan.MISBEHAVE)
        agent.hooks.add_hook(ModelFaults(faults_of(ctx)))

    def receipt(self, run: RunRecord, receipt: Receipt) -> Receipt:
        if not (named := _named(run)):
            return receipt
        fired = self.counts.fired(run.run_id)
        counted = [
            FaultCount(kind=fault.kind, step=fault.step, fired=fired.get(index, 0))
            for index, fault in enumerate(named)
        ]
        return receipt.model_copy(update={"faults": counted})


@dataclass(frozen=True)
class _Wrapped:
    real: Any
    die: Callable[[], None]

    def read_back(self, ctx: Context, *intent: Any) -> Verdict:
        if faults_of(ctx).fire("read_error"):
            raise ConnectionError("injected read_error")
        verdict: Verdict = self.real.read_back(ctx, *intent)
        return verdict

    def undo(self, ctx: Context) -> object:
        return None if faults_of(ctx).fire("silent_cancel_drop") else self.real.undo(ctx)

    def write(self, ctx: Context) -> object:
        returned = None
        if not (fault := faults_of(ctx).fire(*plan.NO_WRITE)):
            returned = self.real.write(ctx)
            fault = faults_of(ctx).fire(*plan.AFTER_WRITE)
        if fault and fault.kind == "crash":
            self.die()
        if fault and fault.kind != "silent_drop":
            raise ConnectionError(f"injected {fault.kind}")
        return returned

    def agent(self, model: Any, ctx: Context) -> Any:
        from surestep.faults.hooks import ModelFaults, WriteFaults

        agent = self.real.agent(model, ctx)
        agent.hooks.add_hook(WriteFaults(self.real.writes, lambda _: faults_of(ctx), self.die))
        agent.hooks.add_hook(ModelFaults(faults_of(ctx)))
        return agent


def _named(run: RunRecord) -> list[Fault]:
    return FAULT_LIST.validate_json(run.extras[KEY]) if KEY in run.extras else []
