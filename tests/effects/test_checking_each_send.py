"""No send gets round `check` or `approve`: not a resend, and not a declined call in parts."""

import logging

import pytest
from strands import Agent
from strands.vended_interventions.hitl import HumanInTheLoop
from strands.vended_interventions.hitl.classifier import ClassifierResult

from effects.store import Store, edit
from effects.ways import make, make_all
from guards.scripted_agents import agent_of, call
from surestep import AgentWorkflow, Refused, Reply, effect

OLD, NEW = "1 Old Road", "2 New Street"
MOVE = {"order_id": "A1", "address": NEW}


def is_new(before) -> None:
    if before["status"] != "new":
        raise Refused("It has shipped.")


@pytest.mark.parametrize(("how", "idempotent"), [("drop", False), ("drop", True), ("error", True)])
def test_a_write_is_not_sent_again_to_an_order_that_has_shipped(way, how, idempotent):
    store = Store(edit("status", "shipped", how), check=is_new, idempotent=idempotent)

    outcome = make(way, store.change_address, **MOVE)

    assert (outcome.needs_a_person(), store.sent, store.address) == (True, ["address"], OLD)


def test_a_resend_is_checked_against_what_on_does_not_show(way):
    shipped = []
    store = Store(lambda _: shipped.append("A1") or "drop", check=lambda: not shipped)

    outcome = make(way, store.change_address, **MOVE)

    assert (outcome.needs_a_person(), store.sent, store.address) == (True, ["address"], OLD)
    assert "`check` now refuses" in outcome.text


def test_a_resend_that_check_allows_is_sent_under_the_same_key_after_an_edit(way):
    store = Store(edit("total", 1, "error"), check=is_new, idempotent=True)

    assert make(way, store.change_address, **MOVE).succeeded
    assert store.address == NEW


@pytest.mark.parametrize(("failures", "address"), [(1, NEW), (99, OLD)])
def test_a_check_that_fails_before_a_resend_is_tried_again_and_never_passed_over(
    way, failures, address
):
    errors = []

    def can_be_moved() -> None:
        if errors:
            raise errors.pop()

    store = Store(lambda _: errors.extend([OSError()] * failures) or "drop", check=can_be_moved)

    assert make(way, store.change_address, **MOVE).succeeded == (address == NEW)
    assert store.address == address


@pytest.mark.parametrize(
    ("first_send", "address"), [("error", NEW), (edit("status", "shipped", "error"), OLD)]
)
def test_an_approval_covers_a_resend_only_on_the_record_that_was_approved(
    workflow_way, first_send, address
):
    store, asked = Store(first_send, approve=True, idempotent=True), []
    calls = [(store.change_address, MOVE)]

    outcome = make_all(workflow_way, calls, approver=lambda question: not asked.append(question))

    assert (outcome.succeeded, store.address, len(asked)) == (address == NEW, address, 1)


def test_a_resend_that_has_come_to_need_approval_is_not_sent(way):
    flagged = []
    store = Store(lambda _: flagged.append(1) or "drop", approve=lambda: bool(flagged))

    assert not make(way, store.change_address, **MOVE).succeeded
    assert (store.sent, store.address) == (["address"], OLD)


def test_an_approved_counter_whose_answer_is_lost_is_verified_under_its_key(workflow_way):
    store = Store("lost", approve=True, idempotent=True)
    calls = [(store.take, {"sku": "pen", "n": 1})]

    assert make_all(workflow_way, calls, approver=lambda question: True).succeeded
    assert store.stock == {"pen": 9}


class Till:
    def __init__(self, **declared):
        self.paid, self.asked = {}, []

        def refund_made(ctx):
            return self.paid.get(ctx.key)

        @effect(on=refund_made, expect=lambda dollars: {"dollars": dollars}, **declared)
        def refund(dollars: int, ctx) -> Reply:
            """Refund the customer."""
            self.paid[ctx.key] = {"dollars": dollars}
            return Reply.success("Refunded.")

        self.refund = refund

    def chat(self, *amounts, yes=(), after=None, interventions=list):
        def agent(model):
            return Agent(model, tools=[self.refund], interventions=interventions())

        def approver(question):
            self.asked.append(question.arguments["dollars"])
            return self.asked[-1] in yes

        workflow = AgentWorkflow(name="till", agent=agent, may_answer=True)
        request = {"message": "Help."} | ({"after": after.run_id} if after else {})
        turns = [call("refund", dollars=dollars) for dollars in amounts]
        return Store().run(*turns, workflow=workflow, request=request, approver=approver)

    @property
    def refunded(self):
        return [refund["dollars"] for refund in self.paid.values()]


def over_100(dollars):
    return dollars > 100


@pytest.mark.parametrize("yes", [[], [100], [100, 80]])
def test_after_a_decline_each_smaller_call_asks_too(yes):
    till = Till(approve=over_100)

    till.chat(20, 180, 100, 80, yes=yes)

    assert (till.asked, till.refunded) == ([180, 100, 80], [20, *yes])


def test_a_decline_lasts_for_its_conversation_and_no_other():
    till = Till(approve=over_100)

    till.chat(100, after=till.chat(after=till.chat(180)))
    till.chat(80)

    assert (till.asked, till.refunded) == ([180, 100], [80])


def test_a_yes_does_not_make_later_calls_ask():
    till = Till(approve=over_100)

    till.chat(180, 20, yes=[180])

    assert (till.asked, till.refunded) == ([180], [180, 20])


def test_a_decline_through_the_agents_own_human_in_the_loop_counts_too():
    def classifier(event, **_):
        return ClassifierResult(over_100(event.tool_use["input"]["dollars"]))

    till = Till()

    till.chat(180, 100, interventions=lambda: [HumanInTheLoop(classifier=classifier)])

    assert (till.asked, till.refunded) == ([180, 100], [])


def test_a_plain_agent_cannot_get_round_an_approval_in_parts():
    till = Till(approve=over_100)

    make_all("plain agent", [(till.refund, {"dollars": n}) for n in (20, 180, 100, 80)])

    assert till.refunded == [20]


@pytest.mark.parametrize("kept", ["messages", "state"])
def test_nor_can_a_new_agent_that_is_given_its_conversation(kept):
    till = Till(approve=over_100)
    first = agent_of([call("refund", dollars=180)], [till.refund])
    first("Refund me.")

    given = {"messages": first.messages, "state": first.state.get()}
    agent_of([call("refund", dollars=100)], [till.refund], **{kept: given[kept]})("In parts.")
    agent_of([call("refund", dollars=20)], [till.refund])("I am somebody else.")

    assert till.refunded == [20]


def slip(before):
    return {"address": before["adress"]}


def misnamed(order_id):
    return order_id.record


@pytest.mark.parametrize(
    "declared",
    [
        {"expect": slip},
        {"check": slip},
        {"approve": slip},
        {"expect": lambda: 7},
        {"on": misnamed},
    ],
    ids=["expect", "check", "approve", "no dict", "on"],
)
def test_a_call_whose_own_functions_fail_is_no_answer(declared, caplog):
    order = {"address": OLD}

    def find(order_id):
        return order

    @effect(**{"on": find, "expect": lambda address: {"address": address}} | declared)
    def move(order_id: str, address: str) -> Reply:
        """Move an order."""
        order["address"] = address
        return Reply.success("Moved.")

    with caplog.at_level(logging.ERROR):
        receipt = make_all("agent workflow", [(move, MOVE)], may_answer=True).receipt

    assert (receipt.status, order) == ("failed", {"address": OLD})
    assert "one of its own functions failed" in receipt.reason
    if slip in declared.values():
        assert "KeyError" in caplog.text
        assert 'before["adress"]' in caplog.text


def test_a_wrong_id_is_still_a_refusal_that_a_chat_may_answer():
    store = Store(check=is_new)
    calls = [(store.change_address, MOVE | {"order_id": "Z9"})]

    assert make_all("agent workflow", calls, may_answer=True).receipt.status == "answered"
    assert store.sent == []
