"""Agents with hooks of their own, in an agent workflow and in a planned step."""

from strands import Agent, tool
from strands.interventions import InterventionHandler, Proceed
from strands.types.exceptions import ModelThrottledException
from strands.vended_interventions.cedar import CedarAuthorization

from core.shop import credit_step, workflow_of
from guards.scripted_agents import ScriptedModel, Turn, batch, call
from surestep import AgentWorkflow, run_here
from surestep.guards.model_errors import TRIES

FOUR = [call("refund", cents=cents) for cents in (1, 2, 3, 4)]
AT_ONCE = [batch(*(turn.calls[0] for turn in FOUR))]
THROTTLE = [ModelThrottledException("Slow down.")] * TRIES


def run(store, turns, options=dict, **more):
    """`options()` gives the agent's further arguments."""

    def agent(model):
        return Agent(model, tools=store.tools, **options())

    chat = AgentWorkflow(name="chat", agent=agent, reads=["get_order"], may_answer=True)
    return store.run(*turns, workflow=chat, throttle_seconds=0, **more)


class Hooks:
    def __init__(self, *callbacks, order=0):
        self.callbacks, self.order = callbacks, order

    def register_hooks(self, registry, **_):
        for event, callback in self.callbacks:
            registry.add_callback(event, callback, order=self.order)


PICKS = [call("pick", cents=5), call("pick", cents=7)]


def cedar(calls):
    policy = (
        f"permit(principal, action, resource) when {{ context.session.call_count <= {calls} }};"
    )
    return CedarAuthorization(policies=policy)


class Logs(InterventionHandler):
    name = ""

    def __init__(self, name, log, action=None):
        self.name, self.log, self.action = name, log, action or Proceed()

    def before_tool_call(self, event, **_):
        self.log.append(self.name)
        return self.action


def planned(shop, turns, options):
    """A step whose agent may look prices up before it credits."""

    @tool
    def pick(cents: int) -> str:
        """Look a price up."""
        return "Found."

    def agent(self, model, ctx):
        credit = credit_step(shop).agent(self, model, ctx).tool_registry.registry["credit"]
        return Agent(model, tools=[pick, credit], **options())

    workflow = workflow_of(credit_step(shop, agent=agent, visible_within=0, max_attempts=1))
    limits = {"settle_seconds": 0, "throttle_seconds": 0}
    model = ScriptedModel([*turns, call("credit", cents=12), Turn("Credited.")])
    return run_here(workflow, {"cents": [12]}, model=model, approver=lambda _: True, **limits)
