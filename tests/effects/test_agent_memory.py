"""What an agent's hooks keep in memory lasts across its suspensions."""

import base64
import itertools
import json
import pickle
import sqlite3
import threading
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from decimal import Decimal
from types import SimpleNamespace

import pytest
from pydantic import BaseModel
from strands import Agent
from strands.hooks import (
    AfterInvocationEvent,
    BeforeInvocationEvent,
    BeforeToolCallEvent,
)
from strands.interventions import Deny, InterventionHandler, Proceed
from strands.middleware import ExecuteToolStage, ToolResultEvent
from strands.vended_plugins import steering
from strands.vended_plugins.goal import GoalLoop

from core.shop import Shop
from core.stepping import start
from effects.hooks import AT_ONCE, FOUR, PICKS, THROTTLE, Hooks, cedar, planned, run
from effects.store import Store
from guards.scripted_agents import ScriptedModel
from surestep import AgentWorkflow, Reply, secrets
from surestep.agents.hook_memory import HookMemory, loads
from surestep.guards.results import result_of


class AllowsTwo(InterventionHandler):
    name = "allows-two"

    def __init__(self):
        self.calls = 0

    def before_tool_call(self, event, **_):
        self.calls += 1
        return Proceed() if self.calls <= 2 else Deny(reason="Two is the limit.")


@pytest.mark.parametrize("turns", [FOUR, AT_ONCE, [*FOUR[:2], *THROTTLE, *FOUR[2:]]])
def test_an_intervention_that_counts_in_its_own_field_allows_only_its_limit(turns):
    store = Store()
    receipt = run(store, turns, lambda: {"interventions": [AllowsTwo()]})

    assert (receipt.status, store.refunded) == ("answered", [1, 2])
    assert [refusal.why for refusal in receipt.refusals] == ["DENIED: Two is the limit."] * 2


@dataclass(slots=True)
class Tally:
    count: int = 0


class Spent(BaseModel):
    total: Decimal = Decimal(0)


@dataclass
class Notes:
    seen: list = field(default_factory=list)


def in_a_variable():
    count = 0

    def more(event):
        nonlocal count
        count += 1
        return count

    return more


def in_a_nested_object():
    held = SimpleNamespace(tallies={"refund": [Tally()]})

    def more(event):
        held.tallies["refund"][0].count += 1
        return held.tallies["refund"][0].count

    return more


def in_an_attribute_of_the_function():
    def more(event):
        more.count = getattr(more, "count", 0) + 1
        return more.count

    return more


def in_an_object_made_on_first_use():
    held = SimpleNamespace(notes=None, same=None)

    def more(event):
        if held.notes is None:
            held.notes = Notes()
            held.same = held.notes.seen
        held.notes.seen.append(Spent(total=Decimal("1.5")))
        return sum(one.total for one in held.same) / Decimal("1.5")

    return more


def in_new_collections():
    held = {}

    def more(event):
        held.setdefault("by", defaultdict(Counter))[event.tool_use["toolUseId"]][1] += 1
        held.setdefault("last", deque(maxlen=1)).append({(1, b"x")})
        return sum(one[1] + one["none"] for one in held["by"].values()) * len(held["last"])

    return more


def in_a_list_of_events():
    events = []
    return lambda event: events.append(event) or len(events)


def in_a_default_argument():
    return lambda event, seen=[]: seen.append(1) or len(seen)


def on_the_agent():
    def more(event):
        event.agent.count = getattr(event.agent, "count", 0) + 1
        return event.agent.count

    return more


def in_the_invocation_state():
    def more(event):
        event.invocation_state["count"] = event.invocation_state.get("count", 0) + 1
        return event.invocation_state["count"]

    return more


def limit(more):
    def check(event: BeforeToolCallEvent):
        event.cancel_tool = more(event) > 2

    return {"hooks": [check]}


@pytest.mark.parametrize(
    "counter",
    [
        in_a_variable,
        in_a_nested_object,
        in_an_attribute_of_the_function,
        in_an_object_made_on_first_use,
        in_new_collections,
        in_a_list_of_events,
        in_a_default_argument,
        on_the_agent,
        in_the_invocation_state,
    ],
)
def test_a_limit_holds_wherever_its_hook_counts(counter):
    store = Store()
    receipt = run(store, FOUR, lambda: limit(counter()))

    assert (receipt.status, store.refunded) == ("answered", [1, 2])


class PerInvocation:
    """Counts down in a field and up in the state, and starts both afresh round an invocation."""

    def register_hooks(self, registry, **_):
        registry.add_callback([BeforeInvocationEvent, AfterInvocationEvent], self.reset)
        registry.add_callback(BeforeToolCallEvent, self.count)

    def __init__(self):
        self.left = 0

    def reset(self, event):
        self.left = 2
        event.agent.state.set("made", 0)

    def count(self, event):
        made = event.agent.state.get("made")
        assert made + self.left == 2
        event.cancel_tool = not self.left
        if self.left:
            self.left -= 1
            event.agent.state.set("made", made + 1)


def test_a_count_that_starts_afresh_with_each_invocation_lasts_for_the_whole_turn():
    store = Store()
    receipt = run(store, FOUR, lambda: {"hooks": [PerInvocation()]})

    assert (receipt.status, store.refunded) == ("answered", [1, 2])


@pytest.mark.parametrize("in_place", [False, True])
def test_so_does_the_count_of_a_hook_that_is_made_once_for_all_the_agents(in_place):
    class ByTool:
        def __init__(self):
            self.counts, self.lock = {}, threading.Lock()

        def register_hooks(self, registry, **_):
            registry.add_callback([BeforeInvocationEvent, AfterInvocationEvent], self.reset)
            registry.add_callback(BeforeToolCallEvent, self.count)

        def reset(self, event):
            self.counts.clear() if in_place else setattr(self, "counts", {})

        def count(self, event):
            with self.lock:
                self.counts["refund"] = self.counts.get("refund", 0) + 1
            event.cancel_tool = self.counts["refund"] > 2

    shared = ByTool()
    for store in (Store(), Store()):
        run(store, FOUR, lambda: {"hooks": [shared]})

        assert store.refunded == [1, 2]


def test_the_next_turn_has_new_hooks():
    store, options = Store(), lambda: {"interventions": [AllowsTwo()]}
    first = run(store, FOUR[:2], options)
    second = run(store, FOUR[2:], options, request={"message": "More.", "after": first.run_id})

    assert (second.status, store.refunded) == ("verified", [1, 2, 3, 4])


def test_middleware_that_counts_allows_exactly_its_limit():
    store = Store()

    def agent(model):
        made, seen = Agent(model, tools=store.tools), []

        async def allow_two(context, proceed):
            seen.append(context.tool_use["name"])
            if len(seen) > 2:
                yield ToolResultEvent(result_of(context.tool_use, Reply.failed("No more.")))
                return
            async for event in proceed(context):
                yield event

        made.add_middleware(ExecuteToolStage, allow_two)
        return made

    store.run(*FOUR, workflow=AgentWorkflow(name="chat", agent=agent, reads=["get_order"]))

    assert store.sent == ["refund"] * 2


class Numbered:
    def __init__(self, numbers):
        self.numbers = numbers

    def register_hooks(self, registry, **_):
        registry.add_callback(BeforeToolCallEvent, self.check)

    def check(self, event):
        event.cancel_tool = next(self.numbers) >= 2


@pytest.mark.parametrize(
    "numbers", [itertools.count, lambda: iter(range(9)), lambda: (n for n in range(9))]
)
def test_a_hook_that_counts_with_an_iterator_is_refused_before_anything_is_sent(numbers):
    store = Store()
    receipt = run(store, FOUR, lambda: {"hooks": [Numbered(numbers())]})

    assert (receipt.status, store.sent) == ("failed", [])
    assert "Numbered.numbers" in receipt.reason
    assert "agent.state" in receipt.reason


def test_stored_memory_can_call_no_function():
    with pytest.raises(pickle.UnpicklingError):
        loads(base64.b64encode(pickle.dumps(print)).decode(), {})


class Database:
    def __init__(self):
        self.connection = sqlite3.connect(":memory:", check_same_thread=False)


class Audit:
    """It logs to a list that is not its own, and makes its clients when it first needs them."""

    def __init__(self, log):
        self.log, self.database, self.by_region, self.key = log, None, {}, None

    def register_hooks(self, registry, **_):
        registry.add_callback(BeforeToolCallEvent, self.note)

    def note(self, event):
        self.database = self.database or Database()
        self.by_region.setdefault("eu", Database()).connection.execute("select 1")
        self.key = self.key or "a-key-that-must-not-be-stored"
        self.log.append(self.database.connection.execute("select 1").fetchone()[0])


def test_clients_secrets_and_what_is_shared_are_left_alone(monkeypatch):
    monkeypatch.setattr(secrets, "_known", ("a-key-that-must-not-be-stored",))
    log, stored = [], []
    with monkeypatch.context() as patched:
        patched.setattr(HookMemory, "restore", lambda _, kept: stored.append(kept))
        run(Store(), FOUR[:1], lambda: {"hooks": [Audit([])]})
    assert stored
    assert b"a-key" not in b"".join(map(base64.b64decode, stored))

    store = Store(*[lambda _: log.append("sent")] * 4)
    receipt = run(store, FOUR, lambda: {"hooks": [Audit(log)]})

    assert (receipt.status, store.refunded, log) == ("verified", [1, 2, 3, 4], [1, "sent"] * 4)


def test_a_hook_may_be_a_method_of_a_shared_list():
    store, seen = Store(), []
    receipt = run(store, FOUR, lambda: {"hooks": [Hooks((BeforeToolCallEvent, seen.append))]})

    assert (receipt.status, len(seen)) == ("verified", 4)


class Backend:
    def __init__(self, log):
        self.log, self.timeout = log, 5


@pytest.mark.parametrize("kind", ["of a module", "local", "of functions"])
def test_a_client_that_is_made_on_first_use_still_reaches_the_real_backend(kind):
    class Local:
        def __init__(self, log):
            self.log = log

    def hook(log):
        client = None

        def note(event: BeforeToolCallEvent):
            nonlocal client
            made = {"of a module": Backend(log), "local": Local(log)}
            client = client or made.get(kind) or SimpleNamespace(log=log, close=lambda: None)
            client.log.append(event.tool_use["input"]["cents"])

        return note

    log = []
    receipt = run(Store(), FOUR, lambda: {"hooks": [hook(log)]})

    assert (receipt.status, log) == ("verified", [1, 2, 3, 4])


class AtMostTwoSuccesses(steering.SteeringHandler):
    async def steer_before_tool(self, **_):
        calls = self.steering_context.data.get("ledger")["tool_calls"] if self.started() else []
        enough = [one["status"] for one in calls].count("success") >= 2
        return (steering.Guide if enough else steering.Proceed)(reason="Two is the limit.")

    def started(self):
        return self.steering_context.data.get("ledger")


def test_strands_own_plugins_keep_what_they_know():
    def options():
        goal = GoalLoop(goal=lambda response, agent: "done" in str(response), max_attempts=2)
        return {"plugins": [AtMostTwoSuccesses([steering.LedgerProvider()]), goal]}

    store = Store()
    receipt = run(store, FOUR, options)

    assert (receipt.status, store.refunded) == ("answered", [1, 2])


def test_a_plain_agent_is_never_rebuilt_so_its_limits_hold():
    own, cedars = Store(), Store()
    for store, handler in ((own, AllowsTwo()), (cedars, cedar(4))):
        options = {"interventions": [handler], "callback_handler": None}
        Agent(ScriptedModel(FOUR), tools=store.tools, **options)("Refund.")

    assert (own.refunded, cedars.refunded) == ([1, 2], [1, 2, 3, 4])


def test_a_limit_on_a_steps_agent_holds_across_a_pause():
    shop = Shop()
    receipt = planned(shop, [*PICKS, *THROTTLE], lambda: {"interventions": [AllowsTwo()]})

    assert (receipt.status, shop.keys) == ("failed", [])


def test_a_run_goes_on_from_progress_that_the_first_release_stored():
    store = Store()
    execution = start(store.workflow(), *FOUR[:2]).until("Prepare")
    place = {"Bucket": "bucket", "Key": execution.world.ledger.stretches("run")[0].progress}
    stored = json.load(execution.world.s3().get_object(**place)["Body"])
    released = "agent interrupts question sends resends turns job_waits pauses_in_a_row acted used"
    body = json.dumps({name: stored[name] for name in [*released.split(), "owed"]})
    execution.world.s3().put_object(**place, Body=body.encode())

    assert (execution.finish(), store.refunded) == ("verified", [1, 2])
