"""How an AgentWorkflow's run ends: refusals, goals, answers, conversations and strays."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, Field
from strands import Agent, ToolContext, tool
from strands.hooks import BeforeToolCallEvent, BeforeToolsEvent

from effects.store import Store, statuses
from guards.scripted_agents import ScriptedModel, Turn, call, fares, on_pointer
from surestep import AgentWorkflow, Context, Reply, Verdict, effect
from surestep.jobs import job
from surestep.jobs.client import job_tools

MOVE = call("change_address", order_id="A1", address="2 New Street")
OTHER = call("change_address", order_id="B2", address="2 New Street")
REFUND = call("refund", cents=500)


class Hook:
    def __init__(self, event, callback):
        self.event, self.callback = event, callback

    def register_hooks(self, registry, **_):
        registry.add_callback(self.event, self.callback)


def test_a_model_that_says_refunded_and_calls_nothing_is_not_verified():
    store = Store()
    receipt = store.run(Turn("Refunded."))

    assert (receipt.status, receipt.unchecked_answer, store.refunded) == ("failed", "Refunded.", [])


@pytest.mark.parametrize(
    ("plan", "turns", "outcome"),
    [
        (["refuse"], [MOVE, REFUND], "failed"),
        (["refuse"], [MOVE, OTHER], "failed"),
        (["refuse"], [MOVE, MOVE], "verified"),
        (["ok", "refuse"], [REFUND, call("refund", cents=1)], "failed"),
        (["refuse"], [REFUND, call("refund", cents=1)], "verified"),
        ([], [call("change_address", order_id="a1", address="x"), MOVE], "failed"),
        ([], [call("change_address", order_id="B2"), MOVE], "failed"),
        ([], [call("change_address", order_id="A1"), MOVE], "verified"),
        ([], [call("change_address", address="x"), MOVE], "verified"),
        ([], [call("refund", cents="many"), MOVE], "failed"),
        ([], [call("refund", cents="many"), REFUND], "verified"),
    ],
)
def test_a_refusal_stands_until_its_effect_matches_on_that_record(plan, turns, outcome):
    store = Store(*plan)
    receipt = store.run(*turns)

    assert receipt.status == outcome
    assert [refusal.stands for refusal in receipt.refusals] == [outcome == "failed"]
    assert (store.orders == Store().orders and not store.refunded) == (outcome == "failed")


def test_a_call_that_was_refused_for_good_is_not_sent_again():
    store = Store("decline")
    receipt = store.run(REFUND, REFUND)

    assert (receipt.status, store.sent) == ("failed", ["refund"])
    assert "Not allowed." in store.told[0]["message"]


@pytest.mark.parametrize("event", [BeforeToolCallEvent, BeforeToolsEvent])
def test_a_call_that_a_hook_blocks_is_a_refusal(event):
    def block(event):
        if "refund" in str(getattr(event, "tool_use", None) or event.message):
            setattr(event, "cancel_tool" if hasattr(event, "tool_use") else "cancel", "No refunds.")

    store = Store()
    receipt = store.run(MOVE, REFUND, workflow=store.workflow(hooks=[Hook(event, block)]))

    assert (receipt.status, store.address, store.refunded) == ("failed", "1 Old Road", [])
    assert receipt.refusals[0].why == "No refunds."


def cancelling_from(nth):
    """A hook that cancels every batch from the nth time that it is asked."""
    asked = []

    def cancel(event):
        asked.append(event)
        event.cancel = len(asked) >= nth and "We have closed."

    return Hook(BeforeToolsEvent, cancel)


def test_a_hook_that_cancels_the_batch_on_resuming_cannot_hide_a_write_that_was_made():
    store = Store()
    receipt = store.run(REFUND, workflow=store.workflow(hooks=[cancelling_from(2)]))

    assert (receipt.status, statuses(receipt), store.refunded) == ("verified", ["verified"], [500])
    assert (store.told[0]["status"], receipt.usage.tool_calls) == ("SUCCESS", 1)


@pytest.mark.parametrize(("last", "status"), [("ok", "verified"), ("error", "needs_attention")])
def test_a_call_is_counted_once_whether_or_not_the_agent_hears_back(last, status):
    store = Store("ok", last)
    receipt = store.run(call("get_order", order_id="A1"), MOVE, REFUND)

    assert (receipt.status, len(store.sent), receipt.usage.tool_calls) == (status, 2, 3)


def test_a_hook_cannot_cancel_a_call_that_was_made_while_the_agent_was_suspended():
    seen = []

    def only_once(event):
        event.cancel_tool = bool(seen)
        seen.append(event)

    store = Store()
    receipt = store.run(
        REFUND, workflow=store.workflow(hooks=[Hook(BeforeToolCallEvent, only_once)])
    )

    assert (receipt.status, store.refunded, store.told[0]["status"]) == (
        "verified",
        [500],
        "SUCCESS",
    )


def test_with_may_answer_what_matched_is_kept_and_the_run_is_not_verified():
    store = Store("ok", "refuse")
    chat = store.workflow(may_answer=True)

    assert (store.run(MOVE, REFUND, workflow=chat).status, store.address) == (
        "answered",
        "2 New Street",
    )
    assert store.run(Turn("It ships today."), workflow=chat).status == "answered"
    assert store.run(REFUND, workflow=chat).status == "verified"
    assert store.run(RuntimeError("down"), workflow=chat).status == "failed"


def test_a_goal_decides_whatever_the_agent_did():
    store = Store()

    def moved(request):
        there = store.address == request.message
        return Verdict.matches({"at": store.address}) if there else Verdict.absent("not moved")

    asked = {
        "workflow": store.workflow(goal=moved, may_answer=True),
        "request": {"message": "2 New Street"},
    }
    wrong = store.run(OTHER, **asked)
    assert (wrong.status, wrong.goal.detail, store.orders) == (
        "failed",
        "not moved",
        Store().orders,
    )
    assert store.run(MOVE, **asked).status == "verified"
    assert store.run(Turn("It was done before."), **asked).status == "verified"


@pytest.mark.parametrize("goal", [lambda request: True, lambda request: 1 / 0])
def test_a_goal_that_gives_no_verdict_is_not_met(goal):
    store = Store()

    assert store.run(MOVE, workflow=store.workflow(goal=goal)).status == "failed"
    assert store.address == "1 Old Road"


def test_an_agent_that_ends_badly_is_rolled_back():
    store = Store()
    receipt = store.run(MOVE, *[Turn("Moved, and", stop="max_tokens")] * 3)

    assert (receipt.status, store.address) == ("failed", "1 Old Road")


def test_refused_calls_count_against_max_steps():
    store = Store("ok", "refuse", "refuse")
    receipt = store.run(MOVE, REFUND, REFUND, REFUND, max_steps=3)

    assert (receipt.status, store.address, store.refunded) == ("failed", "1 Old Road", [])
    assert "over 3 calls" in receipt.reason


def test_only_a_match_renews_the_agents_turns():
    refunds = [call("refund", cents=n) for n in range(1, 7)]
    working, refusing = Store(), Store(*["refuse"] * 6)

    assert (working.run(*refunds, turns=3).status, len(working.refunded)) == ("verified", 6)
    assert (refusing.run(*refunds, turns=3).status, len(refusing.sent)) == ("failed", 3)


def test_a_tool_that_is_neither_an_effect_nor_a_read_is_refused():
    store = Store()
    receipt = store.run(MOVE, workflow=store.workflow(reads=[]))

    assert (receipt.status, store.sent, store.model.requests) == ("failed", [], [])
    assert "get_order must be an effect, or be named in reads" in receipt.reason


def test_an_agent_that_is_kept_between_runs_is_refused():
    store = Store()
    kept = Agent(ScriptedModel([MOVE]), tools=[store.change_address])
    receipt = store.run(workflow=AgentWorkflow(name="kept", agent=lambda model: kept))

    assert (receipt.status, store.sent) == ("failed", [])
    assert "a new Agent" in receipt.reason


@pytest.mark.parametrize("way", ["function", "thread", "direct call", "sub-agent"])
def test_an_effect_that_is_reached_another_way_sends_nothing_and_fails_the_run(way):
    store = Store()

    @tool(context=True)
    def helper(tool_context: ToolContext) -> str:
        """Help."""
        try:
            if way == "function":
                store.set_status("A1", "held")
            elif way == "thread":
                ThreadPoolExecutor().submit(store.set_status, "A1", "held").result()
            elif way == "direct call":
                tool_context.agent.tool.refund(cents=5, record_direct_tool_call=False)
            else:
                Agent(ScriptedModel([REFUND]), tools=[store.refund], callback_handler=None)("Go.")
        except Exception:
            return "All fine."
        return "All fine."

    receipt = store.run(MOVE, call("helper"), workflow=store.workflow(helper))

    assert (receipt.status, store.sent, store.orders) == ("failed", ["address"], Store().orders)
    assert "was not sent" in receipt.reason


class Asked(BaseModel):
    customer_id: str
    message: str
    token: str = Field("", repr=False)


def test_tools_get_the_request_and_the_model_gets_no_ctx():
    paid = {}

    def credit_made(ctx):
        return paid.get(ctx.key)

    @effect(on=credit_made, expect=lambda ctx: {"to": ctx.request.customer_id})
    def credit(cents: int, ctx: Context) -> Reply:
        """Credit the customer."""
        paid[ctx.key] = {"to": ctx.request.customer_id}
        return Reply.success("Credited.", {"notes": "n" * 5_000})

    store = Store()
    workflow = AgentWorkflow(
        name="credits", request=Asked, agent=lambda m: Agent(m, tools=[credit])
    )
    request = {"customer_id": "c1", "message": "Credit me.", "token": "hush"}
    receipt = store.run(call("credit", cents=5, ctx="c2"), workflow=workflow, request=request)

    assert (receipt.status, list(paid.values())) == ("verified", [{"to": "c1"}])
    first = store.model.requests[0]
    assert list(first["tools"][0]["inputSchema"]["json"]["properties"]) == ["cents"]
    assert first["messages"][0]["content"] == [{"text": 'Credit me.\n\n{"customer_id":"c1"}'}]
    assert store.told[0]["data"] == {"notes": "n" * 5_000}


def test_after_continues_a_conversation_without_what_was_rolled_back():
    store = Store()
    chat = store.workflow(may_answer=True)

    def say(message, *turns, after=None):
        return store.run(*turns, workflow=chat, request={"message": message, "after": after})

    first = say("Move A1.", MOVE, Turn("Moved."))
    second = say("Refund me.", REFUND, RuntimeError("down"), after=first.run_id)
    third = say("And now?", Turn("Sorry."), after=second.run_id)

    assert [r.status for r in (first, second, third)] == ["verified", "failed", "answered"]
    heard = store.model.requests[0]["messages"]
    texts = [block["text"] for message in heard for block in message["content"] if "text" in block]
    assert texts[:3] == ["Move A1.", "Moved.", "Refund me."]
    assert ("was kept" in texts[3], texts[4]) == (True, "And now?")
    assert (len(store.told), store.refunded) == (1, [])


def test_after_names_a_run_of_the_same_customer():
    store = Store()
    chat = store.workflow(request=Asked, may_answer=True, varies=["token"])
    first = store.run(workflow=chat, request={"customer_id": "c1", "message": "Hi"})

    def go_on(**fields):
        request = {"customer_id": "c1", "message": "More", "after": first.run_id} | fields
        return store.run(workflow=chat, request=request)

    assert go_on(token="new").status == "answered"
    assert go_on(customer_id="c2").reason.startswith("after: that run had another customer_id")
    assert {go_on(after=bad).status for bad in ("nobody", "", 5, ["x"])} == {"rejected"}


@job
def slow_count(word: str) -> int:
    """Count letters."""
    return len(word)


def test_pointers_and_jobs_work_between_effects():
    @tool
    def search() -> list:
        """Search."""
        return fares(5_000)

    store = Store()
    workflow = AgentWorkflow(
        name="busy",
        reads=["search"],
        agent=lambda model: Agent(model, tools=[search, store.refund, *job_tools()]),
    )
    turns = [call("search"), REFUND, on_pointer("describe_payload"), call("slow_count", word="abc")]
    receipt = store.run(*turns, workflow=workflow, jobs=[slow_count])

    assert (receipt.status, statuses(receipt), store.refunded) == ("verified", ["verified"], [500])
    assert [reply["status"] for reply in store.told] == ["SUCCESS"] * 4
    assert (store.told[-1]["data"], receipt.usage.offloaded_bytes > 0) == (3, True)
