"""Executions that a test moves task by task, so that it can play out a race."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from guards.scripted_agents import ScriptedModel
from surestep.agents.strands_agents import StrandsAgents
from surestep.core.limits import Limits
from surestep.core.routes import RUN, End, Fork, Wait
from surestep.engine.tasks import run_task
from surestep.engine.world import World
from surestep.ledger.ledger import Ledger
from surestep.ledger.objects import Objects
from surestep.ledger.stores import MemoryStore


@dataclass
class Execution:
    """Follows the routes only as far as it is told to."""

    world: World
    at: str
    state: dict = field(default_factory=dict)

    def until(self, name, times=1):
        for _ in range(times):
            self.step()
            while self.at != name:
                self.step()
        return self

    def step(self):
        route = RUN[self.at]
        if isinstance(route, Fork):
            self.at = route.routes.get(self.state["next"], route.otherwise)
            return
        if not isinstance(route, Wait):
            self.state = run_task(self.world, {"task": route.task, "cursor": self.state}, 60)
        self.at = route.then

    def finish(self):
        while not isinstance(RUN[self.at], End):
            self.step()
        return self.world.ledger.find_run("run").status

    def copy(self):
        return Execution(self.world, self.at, self.state)

    def closer(self):
        return Execution(self.world, "Choose rollback", {"run_id": "run", "next": "roll_back"})


def start(workflow, *turns, request=None, approver=None):
    """`approver` gives the ruling on a question."""
    store = MemoryStore()
    objects, agents = Objects(store), StrandsAgents(ScriptedModel(turns))
    world = World(
        name=workflow.name,
        workflow=lambda: workflow,
        agents=lambda: agents,
        limits=Limits(settle_seconds=0),
        ledger=Ledger(store),
        on_question=lambda one: approver and world.questions.give_answer(one, approver(one)),
        s3=lambda: objects,
        bucket="bucket",
    )
    event = {"task": "validate", "execution": ":run", "started": datetime.now(UTC)}
    event["input"] = {"message": "Help."} if request is None else request
    return Execution(world, "Valid?", run_task(world, event, 60))
