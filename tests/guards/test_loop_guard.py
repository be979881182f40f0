import itertools

import pytest
from strands import ToolContext, tool
from strands.hooks import AfterInvocationEvent

from guards.scripted_agents import Turn, agent_of, batch, call, replies, results
from surestep.guards import LoopDetected, LoopGuard, Reply


class Backend:
    def __init__(self):
        self.ran, self.value = [], "old"

    @tool
    def read(self, a: int = 0, b: dict | None = None) -> Reply:
        """Read."""
        self.ran.append("read")
        return Reply.success(self.value)

    @tool
    def think(self, about: int = 0) -> Reply:
        """Think."""
        self.ran.append("think")
        return Reply.success("Noted.")

    @tool
    def write(self, value: str) -> Reply:
        """Write."""
        self.ran.append("write")
        if value == "bad":
            return Reply.failed("No.")
        self.value = value
        return Reply.success("Written.")

    def agent(self, turns, **options):
        return agent_of(turns, [self.read, self.think, self.write], [LoopGuard(**options)])


@pytest.fixture
def backend():
    return Backend()


def test_a_third_equal_call_is_blocked_whatever_the_key_order_and_the_model_is_told_why(backend):
    one, other = call("read", a=1, b={"x": 1, "y": 2}), call("read", b={"y": 2, "x": 1}, a=1)
    agent = backend.agent([one, other, one])
    assert agent("go").stop_reason == "end_turn"
    assert backend.ran == ["read"] * 2
    assert results(agent.messages)[2]["status"] == "error"
    assert "read was already called with these arguments" in replies(agent.messages)[2]["message"]


@pytest.mark.parametrize("length", [1, 2, 5])
def test_a_model_that_persists_in_a_cycle_ends_with_a_typed_error(backend, length):
    agent = backend.agent(itertools.cycle([call("read", a=n) for n in range(length)]))
    with pytest.raises(LoopDetected) as caught:
        agent("go")
    assert (caught.value.stop, len(backend.ran)) == ("loop", 2 * length)
    assert len(results(agent.messages)) == len(agent.model.requests)


def test_a_cycle_of_two_tools_is_blocked(backend):
    backend.agent([call("read"), call("think")] * 3)("go")
    assert backend.ran == ["read", "think"] * 2


@pytest.mark.parametrize("writes", [None, ["write"]])
def test_new_calls_in_between_do_not_hide_a_repeat(backend, writes):
    turns = [t for n in range(4) for t in (call("write", value="bad"), call("think", about=n))]
    backend.agent(turns, writes=writes)("go")
    assert (backend.ran.count("write"), backend.ran.count("think")) == (2, 4)


@pytest.mark.parametrize("writes", [None, ["write"]])
def test_a_read_after_a_write_is_progress(backend, writes):
    read = call("read")
    turns = [read, read, call("write", value="a"), read, read, call("write", value="b"), read]
    agent = backend.agent(turns, writes=writes)
    agent("go")
    assert len(backend.ran) == 7
    assert replies(agent.messages)[-1]["message"] == "b"


@pytest.mark.parametrize("between", [call("write", value="bad"), call("think")])
def test_only_a_declared_write_that_succeeded_is_progress(backend, between):
    backend.agent([call("read"), call("read"), between, call("read")], writes=["write"])("go")
    assert backend.ran.count("read") == 2


@pytest.mark.parametrize(
    ("answer", "recipients", "times"),
    [
        (lambda n: {"message_id": n}, ["ada"], 1),
        (lambda n: Reply.pending(f"Queued as {n}."), ["ada"], 1),
        (lambda n: f"Error: request {n} timed out", ["ada"], 2),
        (lambda n: {"message_id": n}, ["ada", "bob"], 2),
    ],
    ids=["success", "pending", "error", "cycle"],
)
def test_a_declared_write_is_a_repeat_whatever_ids_its_answers_carry(answer, recipients, times):
    sent = []

    @tool
    def send(to: str):
        """Send."""
        sent.append(to)
        return answer(len(sent))

    turns = itertools.cycle([call("send", to=to) for to in recipients])
    with pytest.raises(LoopDetected):
        agent_of(turns, [send], [LoopGuard(writes=["send"])])("go")
    assert sent == recipients * times


def test_a_declared_write_is_sent_once_from_one_turn_and_a_read_does_not_free_it(backend):
    write = ("write", {"value": "a"})
    backend.agent([batch(write, write), call("read"), batch(write)], writes=["write"])("go")
    assert backend.ran == ["write", "read"]


def test_a_write_that_is_resumed_after_approval_is_not_its_own_repeat():
    paid = []

    @tool(context=True)
    def pay(tool_context: ToolContext) -> str:
        """Pay."""
        paid.append(tool_context.interrupt("approval"))
        return "Paid."

    def approve(event):
        if asked := event.result.interrupts:
            event.resume = [{"interruptResponse": {"interruptId": asked[0].id, "response": "yes"}}]

    agent = agent_of([call("pay")], [pay], [LoopGuard(writes=["pay"])])
    agent.hooks.add_callback(AfterInvocationEvent, approve)
    agent("go")
    assert paid == ["yes"]


def test_a_write_that_is_meant_to_be_repeated_gets_its_calls_from_polling(backend):
    backend.agent([call("write", value="a")] * 4, writes=["write"], polling={"write": 3})("go")
    assert backend.ran == ["write"] * 3


def test_a_declared_write_may_be_repeated_after_another_has_changed_something(backend):
    turns = [t for n in range(4) for t in (call("write", value=str(n)), call("think"))]
    backend.agent(turns, writes=["write", "think"])("go")
    assert backend.ran == ["write", "think"] * 4


def test_a_write_that_answers_with_error_text_is_no_progress(backend):
    @tool
    def pay(cents: int) -> str:
        """Pay."""
        return f"Error: {cents} is not the price"

    turns = [t for n in range(4) for t in (call("read"), call("pay", cents=n))]
    agent_of(turns, [backend.read, pay], [LoopGuard(writes=["pay"])])("go")
    assert backend.ran == ["read"] * 2


def test_repeating_the_write_as_well_is_still_a_loop(backend):
    agent = backend.agent(itertools.cycle([call("write", value="a"), call("read")]))
    with pytest.raises(LoopDetected):
        agent("go")
    assert backend.ran == ["write", "read"] * 2


@pytest.mark.parametrize(
    ("waiting", "options"),
    [("still running", {"polling": {"poll": 7}, "per_tool": 2}), (Reply.pending("Wait."), {})],
)
def test_six_equal_polls_and_a_seventh_all_go_through(waiting, options):
    answers = iter([waiting] * 6 + [Reply.success("Done.")])

    @tool
    def poll():
        """Poll."""
        return next(answers)

    agent = agent_of([call("poll")] * 7, [poll], [LoopGuard(**options)])
    agent("go")
    assert results(agent.messages)[-1]["content"] == [
        {"text": Reply.success("Done.").model_dump_json()}
    ]


def test_a_polling_tool_has_its_own_budget(backend):
    turns = [*[call("read")] * 5, call("think")]
    backend.agent(turns, polling={"read": 4}, total=1)("go")
    assert backend.ran == ["read"] * 4 + ["think"]


@pytest.mark.parametrize(("options", "ran"), [({"per_tool": 3}, 6), ({"total": 5}, 5)])
def test_caps_stop_a_loop_that_varies_an_argument(backend, options, ran):
    turns = (t for n in itertools.count() for t in (call("read", a=n), call("think", about=n)))
    with pytest.raises(LoopDetected):
        backend.agent(turns, **options)("go")
    assert len(backend.ran) == ran


@pytest.mark.parametrize(("vary", "ran"), [(0, 2), (1, 15)])
def test_parallel_calls_count_and_earn_one_warning(backend, vary, ran):
    agent = backend.agent([batch(*[("read", {"a": n * vary}) for n in range(20)])])
    assert agent("go").stop_reason == "end_turn"
    assert len(backend.ran) == ran


def test_nothing_carries_over_even_from_an_invocation_that_looped(backend):
    agent = backend.agent([*[call("read")] * 7, Turn("done")])
    with pytest.raises(LoopDetected):
        agent("go")
    assert agent("again").stop_reason == "end_turn"
    assert len(backend.ran) == 4


def test_direct_calls_from_code_are_not_a_loop(backend):
    agent = backend.agent([])
    assert [agent.tool.read()["status"] for _ in range(4)] == ["success"] * 4


def test_a_limit_of_zero_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        LoopGuard(polling={"poll": 0})
