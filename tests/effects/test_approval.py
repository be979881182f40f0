"""Writes that wait for a person, in this process."""

from dataclasses import dataclass

import pytest
from pydantic import BaseModel
from strands import Agent, ToolContext, tool
from strands.hooks import BeforeToolCallEvent
from strands.interventions import Confirm
from strands.vended_interventions.hitl import HumanInTheLoop

from effects.store import Store, statuses
from guards.scripted_agents import ScriptedModel, agent_of, batch, call
from surestep import AgentWorkflow, Reply, Step, Verdict, Workflow, run_here

MOVE = call("change_address", order_id="A1", address="2 New Street")
REFUND = call("refund", cents=500)


class Approver:
    """Gives its answers in turn, and then the last one again. One may be a function."""

    def __init__(self, *answers):
        self.answers, self.saw = list(answers), []

    def __call__(self, question):
        self.saw.append(question)
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        return answer() if callable(answer) else answer


def outcomes(receipt):
    return [asked.ruling.outcome for asked in receipt.questions]


def test_the_approver_sees_the_change_before_it_is_sent_and_the_receipt_keeps_that():
    store = Store("drop", approve=True)
    approver = Approver(lambda: not store.sent)
    receipt = store.run(MOVE, approver=approver)

    assert (receipt.status, store.address, outcomes(receipt)) == (
        "verified",
        "2 New Street",
        ["approved"],
    )
    (saw,) = approver.saw
    assert (saw.label, saw.arguments) == (
        "change_address",
        {"order_id": "A1", "address": "2 New Street"},
    )
    assert (saw.before, saw.expected) == ({"address": "1 Old Road"}, {"address": "2 New Street"})
    assert receipt.questions[0].question == saw
    assert (saw.expires - saw.asked).days == 1


@pytest.mark.parametrize("answer", [False, None, "yes", 1, lambda: 1 / 0])
def test_anything_but_true_is_a_refusal_and_the_same_call_is_not_asked_about_again(answer):
    store, approver = Store(approve=lambda: True), Approver(answer)
    receipt = store.run(REFUND, REFUND, approver=approver)

    assert (receipt.status, store.sent, len(approver.saw)) == ("failed", [], 1)
    assert [reply["status"] for reply in store.told] == ["FAILED", "FAILED"]


@pytest.mark.parametrize("field", ["address", "status"])
def test_a_record_that_has_changed_meanwhile_makes_a_new_question(field):
    store = Store(approve=True)
    approver = Approver(lambda: store.orders["A1"].update({field: "other"}) or True, False)
    receipt = store.run(MOVE, approver=approver)

    assert (receipt.status, store.sent, outcomes(receipt)) == (
        "failed",
        [],
        ["approved", "declined"],
    )
    assert (approver.saw[1].record[field], approver.saw[0].id != approver.saw[1].id) == (
        "other",
        True,
    )


def test_a_no_stands_even_if_the_record_goes_back_to_what_was_approved():
    store = Store(approve=True)

    def move(to, answer):
        return lambda: store.orders["A1"].update(status=to) or answer

    receipt = store.run(MOVE, approver=Approver(move("held", True), move("new", False)))

    assert (receipt.status, store.sent) == ("failed", [])


def test_repeated_questions_count_against_max_steps():
    store = Store(approve=True)
    approver = Approver(lambda: store.orders["A1"].update(status=len(approver.saw)) or True)
    receipt = store.run(MOVE, approver=approver, max_steps=2)

    assert (receipt.status, store.sent, len(approver.saw)) == ("failed", [], 2)
    assert (
        store.run(MOVE, approver=approver).refusals[0].why
        == "The record changed after each approval."
    )
    assert (store.sent, len(approver.saw)) == ([], 2 + 3)


def test_a_run_with_no_waiting_left_asks_nobody():
    store, approver = Store(approve=True), Approver(True)

    assert store.run(MOVE, approver=approver, waiting_seconds=0).status == "failed"
    assert (store.sent, approver.saw) == ([], [])


def test_a_call_that_cannot_be_shown_whole_is_refused():
    store, approver = Store(approve=True), Approver(True)
    receipt = store.run(call("email", text="x" * 20_000), approver=approver)

    assert (statuses(receipt), store.sent, approver.saw) == (["refused"], [], [])


class Nothing(BaseModel):
    pass


@dataclass
class Send(Step):
    to: str
    _sent: list
    _hitl: bool = False
    writes = ("send",)
    irreversible = True
    visible_within = 0

    def needs_approval(self, ctx):
        return not self._hitl

    def agent(self, model, ctx):
        @tool
        def send(to: str) -> Reply:
            """Send."""
            self._sent.append(to)
            return Reply.success("Sent.")

        return Agent(model, tools=[send], interventions=[HumanInTheLoop()] if self._hitl else [])

    def read_back(self, ctx):
        return Verdict.matches({"to": self.to}) if self.to in self._sent else Verdict.absent()


def planned(steps, approver, *turns):
    workflow = Workflow(name="planned", request=Nothing, steps=lambda _: steps)
    return run_here(workflow, {}, model=ScriptedModel(turns), approver=approver, settle_seconds=0)


@pytest.mark.parametrize("hitl", [False, True])
@pytest.mark.parametrize("answer", [True, False])
def test_a_planned_step_waits_for_its_own_approval_or_for_its_agents(hitl, answer):
    sent, approver = [], Approver(answer)
    receipt = planned([Send("ann", sent, hitl)], approver, call("send", to="ann"))

    assert (receipt.status, sent) == (("verified", ["ann"]) if answer else ("failed", []))
    assert [saw.arguments for saw in approver.saw] == [{"to": "ann"}]


def test_an_approved_write_that_was_dropped_is_sent_again_with_no_new_question():
    class Dropping(list):
        def append(self, to):
            self.append = super().append

    sent, approver = Dropping(), Approver(True, False)
    receipt = planned([Send("ann", sent, True)], approver, call("send", to="ann"))

    assert (receipt.status, sent, len(approver.saw)) == ("verified", ["ann"], 1)
    assert len(receipt.steps[0].attempts) == 2


def test_one_yes_does_not_cover_a_second_call_with_the_same_id(monkeypatch):
    monkeypatch.setattr("guards.scripted_agents._ids", iter(lambda: 7, None))
    sent, both = [], batch(("send", {"to": "ann"}), ("send", {"to": "bob"}))
    planned([Send("ann", sent, True)], Approver(True, False), both)

    assert sent == ["ann"]


def test_a_declined_planned_effect_rolls_the_run_back():
    store = Store(approve=True)
    steps = [store.refund.step(cents=1), store.refund.step(cents=2)]
    receipt = planned(steps, Approver(True, False))

    assert (receipt.status, statuses(receipt), store.refunded) == (
        "failed",
        ["undone", "refused"],
        [],
    )


@pytest.mark.parametrize(
    ("answers", "refunded"), [([True], [500]), ([False], []), ([False, True], [500])]
)
def test_an_agent_workflows_human_in_the_loop_waits_the_same_way(answers, refunded):
    store, approver = Store(), Approver(*answers)
    gate = {"allowed_tools": ["get_order"], "evaluate": bool}
    workflow = AgentWorkflow(
        name="gated",
        reads=["get_order"],
        agent=lambda m: Agent(m, tools=store.tools, interventions=[HumanInTheLoop(**gate)]),
    )
    turns = [call("get_order", order_id="A1"), *[REFUND] * len(answers)]
    receipt = store.run(*turns, workflow=workflow, approver=approver)

    assert (receipt.status, store.refunded) == ("verified" if refunded else "failed", refunded)
    assert [(saw.label, saw.arguments) for saw in approver.saw] == [
        ("refund", {"cents": 500})
    ] * len(answers)


class InFrench(HumanInTheLoop):
    async def before_tool_call(self, event, **_):
        return Confirm(prompt="D'accord ?")


def halve(event: BeforeToolCallEvent):
    event.tool_use = event.tool_use | {"input": {"cents": event.tool_use["input"]["cents"] // 2}}


def test_a_person_sees_the_call_as_the_hooks_left_it_whatever_the_prompt_says():
    store, approver = Store(), Approver(True)
    workflow = AgentWorkflow(
        name="gated",
        agent=lambda m: Agent(m, tools=[store.refund], hooks=[halve], interventions=[InFrench()]),
    )

    receipt = store.run(REFUND, workflow=workflow, approver=approver)

    assert (receipt.status, store.refunded) == ("verified", [250])
    assert [(saw.label, saw.arguments) for saw in approver.saw] == [("refund", {"cents": 250})]


def test_a_sub_agents_question_is_about_its_own_call():
    store, approver, quoted = Store(), Approver(True), []

    @tool
    def quote(cents: int) -> str:
        """Quote a refund."""
        quoted.append(cents)
        return "Quoted."

    turns = iter([call("quote", cents=500)])

    def agent(model):
        clerk = agent_of(turns, [quote], [halve], name="clerk", interventions=[InFrench()])
        return Agent(model, tools=[clerk.as_tool()])

    workflow = AgentWorkflow(name="gated", agent=agent, reads=["clerk"], may_answer=True)
    store.run(call("clerk", input="Quote it."), workflow=workflow, approver=approver)

    assert [(saw.label, saw.arguments) for saw in approver.saw] == [("quote", {"cents": 250})]
    assert quoted == [250]


def test_a_question_about_a_call_that_cannot_be_seen_is_put_to_nobody():
    store, approver = Store(), Approver(True)

    @tool(context=True)
    def relay(tool_context: ToolContext) -> str:
        """Pass a question on."""
        return tool_context.interrupt(HumanInTheLoop.name, reason="Wire it all?")

    receipt = store.run(call("relay"), workflow=store.workflow(relay), approver=approver)

    assert (receipt.status, approver.saw) == ("failed", [])
    assert "may use HumanInTheLoop" in receipt.reason
