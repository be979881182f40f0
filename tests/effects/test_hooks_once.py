"""An agent's hooks see each call once, although the agent is suspended in it."""

import pytest
from strands import Agent, ToolContext, tool
from strands.hooks import (
    AfterToolCallEvent,
    AfterToolsEvent,
    BeforeToolCallEvent,
    BeforeToolsEvent,
)
from strands.interventions import Guide
from strands.vended_interventions.hitl import HumanInTheLoop

from core.shop import Shop, credit_step, workflow_of
from core.stepping import start
from effects.hooks import AT_ONCE, FOUR, PICKS, Hooks, Logs, cedar, planned, run
from effects.store import Store, statuses
from guards.scripted_agents import call
from surestep.agents.snapshots import JOB_INTERRUPT


@pytest.mark.parametrize("turns", [[*FOUR, call("refund", cents=5)], AT_ONCE])
@pytest.mark.parametrize("asks", [False, True])
def test_cedar_allows_as_many_writes_as_its_policy_says(turns, asks):
    store = Store()

    def options():
        return {"interventions": [cedar(4), *([HumanInTheLoop()] if asks else [])]}

    run(store, turns, options, approver=lambda question: True)

    assert store.refunded == [1, 2, 3, 4]


@pytest.mark.parametrize("asks", [False, True])
def test_each_hook_sees_each_call_and_each_batch_once(asks):
    log, store = [], Store()
    events = [BeforeToolsEvent, BeforeToolCallEvent, AfterToolCallEvent, AfterToolsEvent]

    def options():
        hooks = Hooks(*((event, lambda event: log.append(type(event))) for event in events))
        late = Hooks((BeforeToolCallEvent, lambda _: log.append("late")), order=95)
        person = [HumanInTheLoop()] if asks else []
        return {"hooks": [hooks, late], "interventions": [Logs("a", log), *person, Logs("b", log)]}

    receipt = run(store, AT_ONCE, options, approver=lambda question: True)

    one_call = [BeforeToolCallEvent, "a", "b", "late", AfterToolCallEvent]
    assert (receipt.status, store.refunded) == ("verified", [1, 2, 3, 4])
    assert log == [BeforeToolsEvent, *one_call * 4, AfterToolsEvent]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_hook_rewrites_a_call_once_and_the_person_approves_what_is_sent(in_place):
    store, asked, after = Store(), [], []

    def to_cents(event: BeforeToolCallEvent):
        if not in_place:
            event.tool_use = {**event.tool_use, "input": dict(event.tool_use["input"])}
        event.tool_use["input"]["cents"] *= 100

    def note(event: AfterToolCallEvent):
        after.append(event.tool_use["input"])

    options = {"hooks": [to_cents, note]}
    run(
        store,
        FOUR[:1],
        lambda: options | {"interventions": [HumanInTheLoop()]},
        approver=lambda question: asked.append(question.arguments) or True,
    )

    assert (store.refunded, asked, after) == ([100], [{"cents": 100}], [{"cents": 100}])


def cancel(event: BeforeToolCallEvent):
    event.cancel_tool = "No."


@pytest.mark.parametrize(
    ("hooks", "before", "answer"),
    [([cancel], [], True), ([], [Logs("a", [], Guide(feedback="No."))], True), ([], [], False)],
)
def test_a_no_stands_across_a_question_to_a_person(hooks, before, answer):
    store = Store()
    options = {"hooks": hooks, "interventions": [*before, HumanInTheLoop()]}
    receipt = run(store, FOUR[:1], lambda: options, approver=lambda question: answer)

    assert (statuses(receipt), store.sent) == (["refused"], [])


def test_a_steps_calls_are_counted_once_while_a_person_is_asked():
    shop, log = Shop(), []
    receipt = planned(shop, PICKS, lambda: {"interventions": [Logs("a", log), HumanInTheLoop()]})

    assert (receipt.status, shop.settle(), log) == ("verified", [12], ["a"] * 3)


def test_a_steps_hooks_see_a_job_once_however_often_it_is_polled():
    shop, seen = Shop(), []

    @tool(context=True)
    def pick(cents: int, tool_context: ToolContext) -> str:
        """Waits as a job does."""
        for poll in range(2):
            tool_context.interrupt(f"{JOB_INTERRUPT}{poll}")
        return f"Picked {cents}."

    def double(event: BeforeToolCallEvent):
        seen.append(event.tool_use["name"])
        event.tool_use["input"]["cents"] *= 2

    def agent(self, model, ctx):
        made = credit_step(shop).agent(self, model, ctx)
        return Agent(model, tools=[pick, made.tool_registry.registry["credit"]], hooks=[double])

    step = credit_step(shop, agent=agent, visible_within=0)
    execution = start(
        workflow_of(step), *PICKS[:1], call("credit", cents=6), request={"cents": [12]}
    )

    assert (execution.finish(), shop.settle(), seen) == ("verified", [12], ["pick", "credit"])
    assert "Picked 10." in str(execution.world.agents().model.requests[-1])
