"""Wraps a run's steps in the faults that its request names."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel, TypeAdapter

from surestep.bedrock import SCRIPTED_MODEL
from surestep.core.cursor import FENCE_FOR_GOOD
from surestep.core.receipt import FaultCount, Receipt
from surestep.core.records import Report, RunRecord
from surestep.core.terms import Answer
from surestep.core.verdicts import Verdict
from surestep.engine.context import Context
from surestep.engine.contract import AnyWorkflow, CodeStep, Step
from surestep.engine.effect_step import EffectStep
from surestep.engine.requests import parse
from surestep.engine.world import FAULTS, Rejected, Wrapper
from surestep.faults import catalog
from surestep.faults.catalog import FAULT_LIST, Fault, Faults, faults_of, with_faults
from surestep.faults.counts import Counts


class _Injection(BaseModel):
    faults: list[Fault]


@dataclass(frozen=True)
class Chaos(Wrapper):
    counts: Counts
    die: Callable[[], None]
    """Ends the task as a crash would."""

    def take(self, fields: dict[str, Any]) -> dict[str, str]:
        if not (given := fields.pop(FAULTS, None)):
            return {}
        named = parse(_Injection, json.dumps({FAULTS: given})).faults
        if len(named) > catalog.MAX_FAULTS:
            raise Rejected(f"faults: the limit is {catalog.MAX_FAULTS}")
        return {FAULTS: FAULT_LIST.dump_json(named).decode()}

    def check(self, run: RunRecord, workflow: AnyWorkflow) -> None:
        own = catalog.OWN_KINDS.get(workflow.request, ())
        known = (*catalog.GENERIC, *catalog.AIMED, *own, *catalog.MODEL)
        for index, fault in enumerate(named_in(run)):
            if fault.kind not in known:
                kinds = ", ".join(known)
                raise Rejected(f"faults[{index}].kind: unknown fault; use one of {kinds}")
            if fault.kind in catalog.MODEL and run.model != SCRIPTED_MODEL:
                raise Rejected(f"faults[{index}].kind: {fault.kind} needs the scripted model")
            if fault.step > len(run.plan) and not run.agent:
                raise Rejected(f"faults[{index}].step: the request has only {len(run.plan)} steps")

    def context(self, run: RunRecord, ctx: Context) -> Context:
        named = named_in(run)
        return with_faults(ctx, Faults(named, run.run_id, ctx.step, self.counts)) if named else ctx

    def step(self, run: RunRecord, step: Step) -> Step:
        if FAULTS not in run.extras:
            return step
        faulty, wrapped = copy.copy(step), _FaultyStep(step, self.die)
        names = ["read_back", "undo", "prompt", "write" if isinstance(step, CodeStep) else "agent"]
        names += ["look"] if isinstance(step, EffectStep) else []
        vars(faulty).update({name: getattr(wrapped, name) for name in names})
        return faulty

    def agent(self, agent: Any, ctx: Context) -> None:
        from surestep.faults.hooks import ModelFaults

        # What was drawn for an earlier step does not last into this one.
        agent.state.delete(catalog.MISBEHAVE)
        agent.hooks.add_hook(ModelFaults(faults_of(ctx)))

    def receipt(self, run: RunRecord, receipt: Receipt) -> Receipt:
        if not (named := named_in(run)):
            return receipt
        fired = self.counts.fired(run.run_id)
        counted = [
            FaultCount(kind=fault.kind, step=fault.step, fired=fired.get(index, 0))
            for index, fault in enumerate(named)
        ]
        return receipt.model_copy(update={"faults": counted})


@dataclass(frozen=True)
class _FaultyStep:
    """Stands in for the methods of a real step, and fires the faults that belong to each."""

    real: Any
    die: Callable[[], None]

    def look(self, ctx: Context) -> Any:
        if faults_of(ctx).fire(catalog.LOOK_ERROR):
            raise ConnectionError("injected look_error")
        return self.real.look(ctx)

    def read_back(self, ctx: Context, *intent: Any) -> Verdict:
        faults = faults_of(ctx)
        if faults.fire("read_error"):
            raise ConnectionError("injected read_error")
        is_aimed = faults.names(catalog.LAST_READ_FAILS) and _is_the_last_read(ctx)
        if is_aimed and faults.fire(catalog.LAST_READ_FAILS):
            return Verdict.mismatch("injected last_read_fails")
        verdict: Verdict = self.real.read_back(ctx, *intent)
        return verdict

    def undo(self, ctx: Context) -> object:
        return None if faults_of(ctx).fire("silent_cancel_drop") else self._writer(ctx).undo(ctx)

    def prompt(self, ctx: Context) -> str:
        prompt: str = self._writer(ctx).prompt(ctx)
        return prompt

    def write(self, ctx: Context) -> object:
        returned = None
        if not (fault := faults_of(ctx).fire(*catalog.NO_WRITE)):
            faults_of(ctx).fire(catalog.WRONG_VALUE)
            returned = self._writer(ctx).write(ctx)
            fault = faults_of(ctx).fire(*catalog.AFTER_WRITE)
        if fault and fault.kind == "crash":
            self.die()
        if fault and fault.kind == "empty_reply" and isinstance(self.real, EffectStep):
            return Report.of_send(Answer.UNCLEAR)
        if fault and fault.kind != "silent_drop":
            raise ConnectionError(f"injected {fault.kind}")
        return returned

    def agent(self, model: Any, ctx: Context) -> Any:
        from surestep.faults.hooks import ModelFaults, WriteFaults

        faults_of(ctx).fire(catalog.WRONG_VALUE)
        agent = self._writer(ctx).agent(model, ctx)
        agent.hooks.add_hook(WriteFaults(self.real.writes, lambda _: faults_of(ctx), self.die))
        agent.hooks.add_hook(ModelFaults(faults_of(ctx)))
        return agent

    def _writer(self, ctx: Context) -> Any:
        return as_written(self.real, faults_of(ctx).named, ctx)


def _is_the_last_read(ctx: Context) -> bool:
    """The step has matched already, and the run is not rolling back."""
    return ctx.attempt != FENCE_FOR_GOOD and bool(ctx.ledger.step(ctx.run_id, ctx.step).evidence)


def named_in(run: RunRecord) -> list[Fault]:
    return FAULT_LIST.validate_json(run.extras[FAULTS]) if FAULTS in run.extras else []


def as_written(step: Step, faults: Sequence[Fault], ctx: Context) -> Step:
    """The step with the wrong value that this attempt writes, or that a rollback must undo.

    It goes by the attempt's number, because an attempt that is suspended asks again.
    """
    for fault in faults:
        if (fault.kind, fault.step) == (catalog.WRONG_VALUE, ctx.step):
            attempt = ctx.attempt
            if attempt == FENCE_FOR_GOOD:
                attempt = len(ctx.ledger.attempts(ctx.run_id, ctx.step))
            if fault.times == "always" or attempt <= fault.times:
                return _with_value(step, fault.field.split("."), fault.value)
    return step


def call_of(step: EffectStep) -> tuple[Any, dict[str, Any]]:
    """An effect's tool, and the arguments that it is sent."""
    assert isinstance(step._send, partial)
    tool, arguments, *_ = step._send.args
    return tool, arguments


def replaced(whole: Any, path: Sequence[str], value: Any) -> Any:
    """A copy with one value changed. The new value is JSON, and takes the type of the old."""
    if not path:
        return TypeAdapter(type(whole)).validate_python(value)
    name, rest = path[0], path[1:]
    if isinstance(whole, Mapping):
        return {**whole, name: replaced(whole[name], rest, value)}
    if isinstance(whole, list | tuple):
        items = list(whole)
        items[int(name)] = replaced(items[int(name)], rest, value)
        return tuple(items) if isinstance(whole, tuple) else items
    changed = copy.copy(whole)
    object.__setattr__(changed, name, replaced(getattr(whole, name), rest, value))
    return changed


def _with_value(step: Step, path: Sequence[str], value: Any) -> Step:
    if not isinstance(step, EffectStep):
        changed: Step = replaced(step, path, value)
        return changed
    assert isinstance(step._send, partial)
    tool, arguments, *others = step._send.args
    wrong = copy.copy(step)
    wrong._send = partial(step._send.func, tool, replaced(arguments, path, value), *others)
    # Its undo must take back what was really sent.
    wrong._arguments = replaced(step._arguments, path, value)
    return wrong
