"""One stack: its ledger, its code, one run, and the reconciler that closes it."""

import json
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

from pydantic import BaseModel

from simulation.backend import Backend
from simulation.checker import Outcome
from simulation.clock import Delay, Process
from simulation.cloud import TIMEOUT, Cloud
from simulation.execution import Stoppable
from simulation.scenario import Fault, Scenario
from simulation.steps import SimulatedAgents, Source, step_of
from surestep import Step, Workflow
from surestep.core.limits import Limits
from surestep.core.records import Send
from surestep.core.words import Answer
from surestep.engine.driver import Json
from surestep.engine.memory import MemoryLedger, MemoryObjects
from surestep.engine.tasks import run_task
from surestep.engine.validate import CLOSE_KEY
from surestep.engine.world import World

RUN_ID = "run"
CLOSERS = 4


class Request(BaseModel):
    pass


class Bucket(MemoryObjects):
    """Notes every receipt that it accepts."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self._outcome = outcome

    def put_object(self, *, Bucket: str, Key: str, Body: Any, **options: Any) -> None:
        super().put_object(Bucket=Bucket, Key=Key, Body=Body, **options)
        if Key.startswith("receipts/"):
            self._outcome.receipts.append(json.loads(Body))


class Deployment:
    def __init__(self, name: str, scenario: Scenario, backend: Backend) -> None:
        self.name, self.scenario, self.backend = name, scenario, backend
        self.clock, self.dice = backend.clock, backend.dice
        self.outcome = Outcome(name)
        self.cloud = Cloud(self.clock, self.dice, self._task)
        self.outcome.crashes = self.cloud.crashes
        self._ledger, self._specs = MemoryLedger(), list(scenario.specs)
        self._closers, self._last_read_began = 0, False
        self._sends_at_start: dict[Process, list[Send]] = {}
        self._over: dict[tuple[int, int], float] = {}
        bucket, agents = self.cloud.unreliable(Bucket(self.outcome)), SimulatedAgents(self)
        workflow = Workflow(name="simulated", request=Request, steps=lambda _: self._steps())
        self._world = World(
            name=workflow.name,
            workflow=lambda: workflow,
            agents=lambda: agents,
            limits=Limits(settle_seconds=scenario.settle_seconds),
            ledger=self.cloud.unreliable(self._ledger),
            s3=lambda: bucket,
            bucket="bucket",
            is_running=lambda run, asker: run.execution in self.cloud.running,
            clock=self.clock,
        )

    def start(self, after: Delay = 0) -> None:
        self.clock.start(self.name, lambda: self._execute(RUN_ID, {}), after)

    def sweep(self) -> None:
        """Close the run if it is open, as the reconciler does."""
        if self._is_open():
            self._close(after=0)

    def knew_of_no_write(self, step: int) -> bool:
        """Whether this undo task could tell that every send was refused. After doubt an undo has
        to be called, and only the undo itself can then spare another's record."""
        sends, harmless = self._sends(step), (Answer.REFUSED, Answer.NOT_RUN)
        unchanged = sends == self._sends_at_start[self.clock.process]
        return unchanged and all(send.answer in harmless for send in sends)

    def note_agent(self, step: int, attempt: int) -> None:
        if self._over.get((step, attempt), inf) < self.clock.process.began:
            self.outcome.needless.append("an agent was run for an attempt that was over")

    def _steps(self) -> list[Step]:
        source = [Source(self.scenario.source == "good")] if self.scenario.source else []
        return [*source, *(step_of(spec, self) for spec in self._specs)]

    def _execute(self, name: str, request: Json) -> None:
        Stoppable(self.cloud, f"{self.name}:{name}", partial(self._ended, name)).follow(request)

    def _ended(self, name: str, ending: str) -> None:
        self.clock.log(f"execution {name} ends: {ending or 'succeeded'}")
        self.outcome.endings.append((name == RUN_ID, ending))
        for _ in range(1 + self.dice.coin()):
            if self._is_open() and self._closers < CLOSERS and not self.cloud.running:
                self._close(after=self.dice.delay() if self.dice.coin() else 0)

    def _close(self, after: Delay) -> None:
        self._closers += 1
        name = f"close{self._closers}"
        request = {CLOSE_KEY: RUN_ID}
        self.clock.start(f"{self.name}.{name}", lambda: self._execute(name, request), after)

    def _is_open(self) -> bool:
        run = self._ledger.find_run(RUN_ID)
        self.outcome.opened = run is not None
        return bool(run and run.open_workflow)

    def _task(self, event: Json) -> Json:
        task, cursor = event["task"], event.get("cursor", {})
        if task != "validate":
            self._interfere()
        if task == "undo":
            self._sends_at_start[self.clock.process] = self._sends(cursor["step"])
        self._last_read_began |= task == "read_all"
        if task in ("read_back", "undo"):
            self._meddle(cursor["step"])
        if task == "read_all" and Fault.STRAY_TASK in self.dice.odds:
            self._race_the_commit(cursor)
        answer = run_task(self._world, event, TIMEOUT)
        if task == "read_back" or (task == "execute" and answer["next"] == "read_back"):
            self._over.setdefault((cursor["step"], cursor["attempt"]), self.clock.time)
        if task == "write_receipt":
            self.outcome.closed = min(self.outcome.closed, self.clock.time)
        return answer

    def _interfere(self) -> None:
        if self._closers < CLOSERS and self.dice.strikes(Fault.EARLY_CLOSE, True):
            self._close(after=0)
        change = self.dice.random.choice(("swap", "change", "remove", "restore"))
        if not self.dice.strikes(Fault.DEPLOY, change in ("swap", "restore")):
            return
        if change == "swap":
            self._specs.reverse()
        elif change == "restore" or not self._specs:
            self._specs = list(self.scenario.specs)
        elif change == "change":
            self._specs[0] = replace(self._specs[0], shelf=self._specs[0].shelf + "2")
        else:
            del self._specs[0]
        self.clock.log(f"the code now has {[spec.shelf for spec in self._specs]}")

    def _race_the_commit(self, cursor: Json) -> None:
        """Somebody invokes one of a rollback's tasks by hand."""
        task = self.dice.random.choice(("undo", "choose_rollback"))
        if self.dice.strikes(Fault.STRAY_TASK, recoverable=task == "undo"):
            stray = {"task": task, "cursor": cursor | {"phase": "rollback"}}
            self.cloud.invoke(f"{self.name} stray {task}", stray, lambda answer: None)

    def _meddle(self, newest: int) -> None:
        """Only with records that the run has seen, and not between its last read and its commit:
        nothing could tell it of that."""
        run = self._ledger.find_run(RUN_ID)
        in_time = not self._last_read_began or (run and run.decision == "rollback")
        if in_time and self.dice.strikes(Fault.SOMEONE_MEDDLES):
            step = self._ledger.step(RUN_ID, self.dice.random.randint(1, newest))
            self.backend.meddle(step.last_seen.get("ids", []))

    def _sends(self, step: int) -> list[Send]:
        return [send for attempt in self._ledger.attempts(RUN_ID, step) for send in attempt.sends]
