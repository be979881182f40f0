"""A run as a task sees it: its ledger record joined to the workflow's code."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

from surestep.core import rules
from surestep.core.cursor import Cursor
from surestep.core.decide import decide
from surestep.core.events import Decision, Event, Prepared, State
from surestep.core.records import NO_HISTORY, History, PlannedStep, RunRecord, StepRecord, Stretch
from surestep.core.terms import Answer, Next, StopReason
from surestep.engine.context import Context
from surestep.engine.contract import AgentWorkflow, Step, Workflow
from surestep.engine.effect_step import EffectStep
from surestep.engine.ledger import Ledger
from surestep.engine.planning import identities, label_of, plan_of
from surestep.engine.world import World

logger = logging.getLogger(__name__)


@dataclass
class Run:
    world: World
    record: RunRecord
    stretches: list[Stretch] = field(default_factory=list)

    @classmethod
    def load(cls, world: World, run_id: str) -> Self:
        if not (record := world.ledger.find_run(run_id)):
            raise LookupError(f"The ledger has no run {run_id}.")
        if not record.agent:
            return cls(world, record)
        stretches = world.ledger.stretches(run_id)
        plan = tuple(call for stretch in stretches for call in stretch.calls)
        return cls(world, record.model_copy(update={"plan": plan}), stretches)

    def reload(self) -> None:
        loaded = Run.load(self.world, self.id)
        self.record, self.stretches = loaded.record, loaded.stretches

    @property
    def id(self) -> str:
        return self.record.run_id

    @property
    def ledger(self) -> Ledger:
        return self.world.ledger

    def overrules(self, cursor: Cursor) -> bool:
        return rules.is_overruled(self.record, cursor)

    @cached_property
    def records(self) -> dict[int, StepRecord]:
        """Of all the steps, as this task first found them."""
        prepares = any(step.prepares for step in self.record.plan)
        return self.ledger.steps(self.id) if prepares else {}

    @property
    def request(self) -> Any:
        """Parsed anew each time, so that no step can change it for another."""
        return self.world.workflow().request.model_validate_json(
            self.record.request, context={"started": self.record.started}
        )

    @property
    def tokens(self) -> int:
        return self.ledger.tokens(self.id) + sum(s.report.usage.tokens for s in self.stretches)

    def step(self, number: int) -> Step | None:
        """The code of a planned step, found by its identity. None if this deployment lacks it."""
        if not 1 <= number <= len(self.record.plan):
            return None
        planned = self.record.plan[number - 1]
        if self.record.agent:
            found = self._call(planned)
        elif planned.identity:
            found = self.world.unused_steps[self.id].take(planned.identity, self._split)
        else:
            found = self._by_label(number)
        return None if found is None else self.world.wrapper.step(self.record, found)

    def context(self, step: int, attempt: int, key_number: int = 1) -> Context:
        world, keys = self.world, (self.record.salt, key_number)
        ctx = Context(
            self.id, step, attempt, world.bucket, self.ledger, world.s3, *keys, lambda: self.request
        )
        return world.wrapper.context(self.record, ctx)

    def history(self, step: int, undos: tuple[Answer, ...] = ()) -> History:
        attempts = tuple(self.ledger.attempts(self.id, step))
        return History(self.ledger.step(self.id, step), attempts, undos)

    def state(self, cursor: Cursor, history: History = NO_HISTORY) -> State:
        ended = any(
            s.report.stop not in (StopReason.CALLED, StopReason.WAITING) for s in self.stretches
        )
        return State(cursor, self.record, self.world.limits, history, self.records, ended)

    def advance(self, state: State, event: Event) -> Cursor:
        """Give the core an event, store what it says to, and return where it says to go."""
        return self.follow(state, decide(state, event))

    def follow(self, state: State, decision: Decision) -> Cursor:
        cursor = state.cursor
        if decision.intent:
            stored = self.ledger.fix_intent(self.id, cursor.step, decision.intent)
            return self.advance(state, Prepared(stored))
        if decision.reading:
            self.ledger.add_reading(self.id, cursor.step, decision.reading)
        if decision.ended:
            self.ledger.fix_end(self.id, cursor.step, decision.ended)
        if decision.choice:
            self.ledger.choose(self.id, decision.choice, decision.cursor.reason)
            self.reload()
            if self.record.decision is not decision.choice:
                return cursor.go(Next.ROLL_BACK)
        return decision.cursor

    def _split(self) -> dict[str, Step]:
        """The request's steps, newly made, by their identities."""
        workflow = self.world.workflow()
        try:
            steps = list(workflow.steps(self.request)) if isinstance(workflow, Workflow) else []
            return dict(zip(identities(steps), steps, strict=True))
        except Exception:
            # As when a deploy has changed the request's model.
            logger.exception("The workflow cannot split this run's request any more")
            return {}

    @cached_property
    def _find_effect(self) -> Callable[[str, Any], EffectStep | None]:
        workflow = self.world.workflow()
        if not isinstance(workflow, AgentWorkflow):
            return lambda name, arguments: None
        find: Callable[[str, Any], EffectStep | None] = self.world.agents().effects(workflow)
        return find

    def _call(self, planned: PlannedStep) -> Step | None:
        step = self._find_effect(planned.label, json.loads(planned.arguments or "null"))
        return step if step and step.signature == planned.identity else None

    def _by_label(self, number: int) -> Step | None:
        """For a run in format 1, which stored only labels: they must tell its steps apart."""
        plan: list[PlannedStep] = list(self.record.plan)
        label = plan[number - 1].label
        found = [step for step in self._split().values() if label_of(step) == label]
        if len(found) != 1 or [planned.label for planned in plan].count(label) != 1:
            return None
        plan[number - 1] = plan_of(found)[0].model_copy(update={"identity": ""})
        self.record = self.record.model_copy(update={"plan": tuple(plan)})
        return found[0]
