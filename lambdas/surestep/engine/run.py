"""A run as a task sees it: its ledger record joined to the workflow's code."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from surestep.core import rules
from surestep.core.cursor import Cursor
from surestep.core.decide import decide
from surestep.core.events import Event, State
from surestep.core.records import History, PlannedStep, RunRecord
from surestep.core.words import Answer, Next
from surestep.engine.context import Context
from surestep.engine.contract import Step
from surestep.engine.ledger import Ledger
from surestep.engine.planning import identities, label_of, plan_of
from surestep.engine.world import World

logger = logging.getLogger(__name__)


@dataclass
class Run:
    world: World
    record: RunRecord

    @classmethod
    def load(cls, world: World, run_id: str) -> Self:
        if not (record := world.ledger.find_run(run_id)):
            raise LookupError(f"The ledger has no run {run_id}.")
        return cls(world, record)

    def reload(self) -> None:
        self.record = self.load(self.world, self.id).record

    @property
    def id(self) -> str:
        return self.record.run_id

    @property
    def ledger(self) -> Ledger:
        return self.world.ledger

    def overrules(self, cursor: Cursor) -> bool:
        return rules.is_overruled(self.record, cursor)

    def step(self, number: int) -> Step | None:
        """The code of a planned step, found by its identity. None if this deployment lacks it."""
        identity = self.record.plan[number - 1].identity
        found = self._steps.get(identity) if identity else self._by_label(number)
        return None if found is None else self.world.wrapper.step(self.record, found)

    def context(self, step: int, attempt: int, key_number: int = 1) -> Context:
        world, salt = self.world, self.record.salt
        ctx = Context(self.id, step, attempt, world.bucket, self.ledger, world.s3, salt, key_number)
        return world.wrapper.context(self.record, ctx)

    def history(self, step: int, undos: tuple[Answer, ...] = ()) -> History:
        attempts = tuple(self.ledger.attempts(self.id, step))
        return History(self.ledger.step(self.id, step), attempts, undos)

    def state(self, cursor: Cursor, history: History | None = None) -> State:
        return State(cursor, self.record, self.world.limits, history or History())

    def advance(self, state: State, event: Event) -> Cursor:
        """Give the core an event, store what it says to, and return where it says to go."""
        decision, cursor = decide(state, event), state.cursor
        if decision.reading:
            self.ledger.add_reading(self.id, cursor.step, decision.reading)
        if decision.choice:
            self.ledger.choose(self.id, decision.choice, decision.cursor.reason)
            self.reload()
            if self.record.decision is not decision.choice:
                return cursor.go(Next.ROLL_BACK)
        return decision.cursor

    @cached_property
    def _steps(self) -> dict[str, Step]:
        """By their identities."""
        workflow = self.world.workflow()
        try:
            request = workflow.request.model_validate_json(
                self.record.request, context={"started": self.record.started}
            )
            steps = list(workflow.steps(request))
            return dict(zip(identities(steps), steps, strict=True))
        except Exception:
            # As when a deploy has changed the request's model.
            logger.exception("The workflow cannot split this run's request any more")
            return {}

    def _by_label(self, number: int) -> Step | None:
        """For a run in format 1, which stored only labels: they must tell its steps apart."""
        plan: list[PlannedStep] = list(self.record.plan)
        label = plan[number - 1].label
        found = [step for step in self._steps.values() if label_of(step) == label]
        if len(found) != 1 or [planned.label for planned in plan].count(label) != 1:
            return None
        plan[number - 1] = plan_of(found)[0].model_copy(update={"identity": ""})
        self.record = self.record.model_copy(update={"plan": tuple(plan)})
        return found[0]
