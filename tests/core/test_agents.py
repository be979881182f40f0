"""Agents as people build them: with hooks, sub-agents, and tools that share memory."""

import datetime as dt
from decimal import Decimal

import pytest
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent
from strands.tools import PythonAgentTool

from core.shop import Shop, attempts, credit_step, drops, raises, run, times_out, works
from surestep import CodeStep, Refused, Reply
from surestep.agents.arguments import signature
from surestep_cli.local.converse import BedrockError
from surestep_cli.testing import call, turns


def with_agent(shop, change, **declared):
    """`change(agent, model)` alters the usual agent."""
    plain = credit_step(shop)

    def agent(self, model, ctx):
        change(made := plain.agent(self, model, ctx), model)
        return made

    return credit_step(shop, agent=agent, visible_within=0, **declared)


def test_a_hook_does_not_rewrite_a_resent_call_a_second_time():
    def to_cents(event):
        event.tool_use["input"]["cents"] *= 100

    shop = Shop([drops])
    step = with_agent(shop, lambda agent, _: agent.add_hook(to_cents, BeforeToolCallEvent))

    receipt = run(step, turns(call("credit", cents=5)))

    assert (receipt.status, attempts(receipt), len(shop.records)) == ("verified", [2], 1)


def test_a_write_tool_that_a_hook_swaps_in_is_watched():
    @tool
    def pay(cents: int) -> str:
        """Pay."""

    def swap(agent, _):
        agent.tool_registry.register_tool(pay)
        credit = agent.tool_registry.registry["credit"]
        agent.add_hook(lambda e: setattr(e, "selected_tool", credit), BeforeToolCallEvent)

    shop = Shop([times_out])

    receipt = run(with_agent(shop, swap), turns(*[call("pay", cents=500)] * 2))

    assert (receipt.status, shop.settle()) == ("needs_attention", [500])


def test_a_sub_agent_that_holds_a_keyless_write_is_refused():
    def delegate(agent, model):
        clerk = Agent(model, name="clerk", tools=[agent.tool_registry.registry["credit"]])
        agent.tool_registry.register_tool(clerk.as_tool())

    shop = Shop()

    receipt = run(with_agent(shop, delegate))

    assert (receipt.status, shop.keys) == ("failed", [])
    assert "a sub-agent holds ['credit']" in receipt.reason


def test_work_that_matched_with_no_send_is_named_when_the_run_rolls_back():
    shop = Shop([works, raises(Refused("No.", final=True))])

    def prompt(self, ctx):
        shop.write(ctx, self.cents)
        return "Nothing to do."

    receipt = run(credit_step(shop, prompt=prompt, visible_within=0), turns(), cents=(500, 9))

    assert (receipt.status, shop.settle()) == ("needs_attention", [500])
    assert [left.step for left in receipt.left_behind] == [1]


def basket_step(shop):
    def agent(self, model, ctx):
        basket = []

        @tool
        def pick(cents: int) -> str:
            """Add to the basket."""
            basket.append(cents)
            return "Added."

        @tool
        def credit() -> Reply:
            """Credit the basket."""
            return shop.write(ctx, sum(basket))

        return Agent(model, tools=[pick, credit])

    return credit_step(shop, agent=agent, visible_within=0)


def test_a_write_that_rests_on_another_tools_memory_goes_back_to_the_agent():
    shop = Shop([drops])

    receipt = run(basket_step(shop))

    assert (receipt.status, [record["cents"] for record in shop.records]) == ("verified", [500])


def test_such_an_agent_starts_again_after_a_throttle():
    shop, throttled = Shop(), []

    def quota(talk):
        if talk.calls and len(throttled) < 3:
            throttled.append(talk)
            raise BedrockError("ThrottlingException", "Too many requests.")

    receipt = run(basket_step(shop), quota, throttle_seconds=0)

    assert (attempts(receipt), [record["cents"] for record in shop.records]) == ([1], [500])


def test_a_fenced_tool_that_declines_in_words_goes_back_to_the_agent():
    shop = Shop([lambda save, shop: "That offer has expired."] * 2)

    receipt = run(credit_step(shop, fenced=True))

    assert [a.stop for a in receipt.steps[0].attempts] == ["end_turn", "resent", "end_turn"]
    assert (receipt.status, shop.settle()) == ("verified", [500])


def test_a_code_step_that_returns_a_failed_reply_is_in_doubt():
    def write(self, ctx):
        shop.late.append(lambda: shop.write(ctx, self.cents))
        return Reply.failed("Timed out.")

    shop = Shop()

    receipt = run(credit_step(shop, CodeStep, write=write, visible_within=0))

    assert (receipt.status, shop.settle()) == ("needs_attention", [500])


def test_a_reviewer_whose_model_is_denied_costs_one_attempt():
    def denied(talk):
        if talk.prompt == "Look.":
            raise BedrockError("AccessDeniedException", "Not for this account.")

    shop = Shop()
    step = credit_step(
        shop, visible_within=0, reviewer=lambda _, model, ctx: (Agent(model), "Look.")
    )

    receipt = run(step, denied)

    assert (receipt.status, attempts(receipt), shop.settle()) == ("failed", [1], [])


@tool
def order(
    price: Decimal = Decimal(1),
    counts: dict[str, float] | None = None,
    tags: set[str] | None = None,
    at: dt.datetime | None = None,
    code: str = "",
    gift: bool = False,
) -> None:
    """Order."""


# With pydantic's own schema, as an MCP server lists it.
SCHEMA = {"inputSchema": {"json": order._metadata.input_model.model_json_schema()}}
ELSEWHERE = PythonAgentTool("order", order.tool_spec | SCHEMA, lambda *_: None)


@pytest.mark.parametrize("which", [order, ELSEWHERE], ids=["decorated", "by its schema"])
@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ({"price": 500}, {"price": "5e2"}, True),
        ({"price": "1.50"}, {"price": 1.5, "unknown": 1}, True),
        ({"counts": {"a": 5}}, {"counts": {"a": "5.0"}}, True),
        ({}, {"gift": "false", "code": ""}, True),
        ({"price": "1" * 30}, {"price": "1" * 29 + "2"}, False),
        ({"price": 5}, {"price": 50}, False),
        ({"code": "007"}, {"code": "7"}, False),
    ],
)
def test_calls_are_the_same_write_only_if_the_tool_gets_the_same_values(which, one, other, same):
    assert (signature(which, one) == signature(which, other)) is same


def test_a_decorated_tools_sets_and_times_are_compared_as_values():
    one = {"tags": ["a", "b"], "at": "2030-03-01T10:00:00Z"}
    other = {"tags": ["b", "a"], "at": "2030-03-01T11:00:00+01:00"}

    assert signature(order, one) == signature(order, other)
