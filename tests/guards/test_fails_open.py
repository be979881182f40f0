"""Each way in which Strands, left to itself, ends a broken run as if it had gone well."""

import asyncio
import itertools
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from strands import ToolContext, tool
from strands.handlers import PrintingCallbackHandler
from strands.hooks import (
    AfterInvocationEvent,
    AfterToolsEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
)
from strands.multiagent import GraphBuilder
from strands.session import FileSessionManager
from strands.types.exceptions import ContextWindowOverflowException

from guards.scripted_agents import (
    Turn,
    agent_of,
    batch,
    call,
    fares,
    guarded,
    on_pointer,
    replies,
    results,
)
from surestep.guards import Budget, BudgetExceeded, GuardBroke, LoopGuard, TerminalStates


@pytest.fixture
def ran():
    return []


@pytest.fixture
def work(ran):
    @tool
    def work(n: int = 0, size: int = 1) -> list:
        """Work."""
        ran.append(n)
        return fares(size)

    return work


@pytest.mark.parametrize("manager", [None, "auto"])
def test_an_overflow_fails_the_run_and_cuts_nothing(work, manager):
    turns = [call("work", size=450), ContextWindowOverflowException("too long")]
    agent = agent_of(turns, [work], context_manager=manager)
    assert guarded(agent).stop == "context_overflow"
    assert replies(agent.model.requests[-1]["messages"]) == replies(agent.messages) == [fares(450)]


def test_a_long_conversation_keeps_its_beginning(work):
    agent = agent_of([call("work", n=n) for n in range(22)], [work], [LoopGuard(per_tool=30)])
    assert guarded(agent, turns=30).ok
    assert len(results(agent.messages)) == 22


@pytest.mark.filterwarnings("ignore:FileSessionManager is deprecated")
def test_a_session_saved_under_the_guards_loads_again(tmp_path):
    def agent():
        return agent_of([], session_manager=FileSessionManager("one", str(tmp_path)))

    assert guarded(agent()).ok
    assert len(agent().messages) == 2


def test_a_match_in_one_line_json_is_found(s3, work):
    where = [{"field": "flight", "op": "contains", "value": "F987"}]
    agent = agent_of([call("work", size=1000), on_pointer("query_payload", where=where)], [work])
    guarded(agent, s3=s3)
    assert replies(agent.messages)[1]["data"]["rows"] == [fares(1000)[987]]


def test_a_failed_offload_leaves_no_dead_reference(s3, work):
    agent = agent_of([call("work", size=1000)], [work])
    ending = guarded(agent, s3=s3, bucket="no-such-bucket")
    assert (ending.last_tool_failed, ending.usage["offloaded_bytes"]) == (True, 0)
    assert "ptr_" not in str(agent.messages)


def test_three_turns_cannot_run_sixty_calls(work, ran):
    turns = [batch(*[("work", {"n": 20 * t + n}) for n in range(20)]) for t in range(3)]
    ending = guarded(agent_of(turns, [work]), turns=3, tool_calls=10)
    assert (ending.ok, ending.stop) == (False, "tool_calls")
    assert len(ran) == ending.usage["tool_calls"] == 10


@pytest.mark.parametrize(
    ("turn", "stop"),
    [
        *[
            (Turn("Booked.", stop=reason), reason)
            for reason in [
                "guardrail_intervened",
                "content_filtered",
                "refusal",
                "malformed_model_output",
                "malformed_tool_use",
                "max_tokens",
                "stop_sequence",
                "a_reason_from_the_future",
            ]
        ],
        (Turn("Booked.", stop="model_context_window_exceeded"), "context_overflow"),
        (Turn(" "), "empty_reply"),
        (Turn("Boo", stop=None), "cut_reply"),
        (batch(("work", '{"n": 1')), "malformed_tool_use"),
        (batch(("work", "[1]")), "malformed_tool_use"),
    ],
)
def test_an_abnormal_reply_fails_the_run_with_its_reason_and_runs_no_tool(work, ran, turn, stop):
    ending = guarded(agent_of([turn], [work]))
    assert (ending.ok, ending.stop, ran) == (False, stop, [])
    assert ending.error.endswith(".")


@pytest.mark.parametrize(
    ("handler", "calls"), [("before_model", 0), ("before_tool", 0), ("after_tool", 1)]
)
def test_a_broken_guard_stops_the_run(work, ran, handler, calls):
    broken = type("Broken", (TerminalStates,), {handler: lambda *_: 1 / 0})
    turns = [batch(("work", {"n": 1}), ("work", {"n": 2}))]
    ending = guarded(agent_of(turns, [work], [broken()]))
    assert (ending.stop, len(ran)) == ("guard_error", calls)
    with pytest.raises(GuardBroke, match="ZeroDivisionError"):
        agent_of(turns, [work], [broken()])("go")


@pytest.mark.parametrize(
    ("event", "field"),
    [
        (BeforeInvocationEvent, "cancel"),
        (BeforeModelCallEvent, "cancel"),
        (AfterToolsEvent, "end_turn"),
    ],
)
def test_a_stop_by_another_hook_is_not_taken_for_the_models_answer(work, event, field):
    agent = agent_of([call("work")], [work])
    agent.add_hook(lambda event: setattr(event, field, "Not today."), event)
    ending = guarded(agent)
    assert (ending.ok, ending.stop) == (False, "stopped_by_hook")


def test_a_hook_that_keeps_resuming_the_agent_runs_out_as_a_failure():
    def insist(event: AfterInvocationEvent):
        event.resume = "Try again."

    agent = agent_of([], hooks=[insist])
    assert guarded(agent, turns=3).stop == "turns"
    assert len(agent.model.requests) == 3


def test_a_guards_stop_comes_out_of_a_graph(work):
    builder = GraphBuilder()
    builder.add_node(agent_of(itertools.repeat(call("work")), [work], [Budget(turns=2)]), "node")
    builder.set_max_node_executions(1)
    with pytest.raises(BudgetExceeded):
        builder.build()("go")


def test_tools_run_one_at_a_time_and_nothing_is_printed(capsys):
    order = []

    @tool
    async def step(n: int) -> str:
        """Step."""
        order.append(n)
        await asyncio.sleep(0.01)
        order.append(n)
        return "stepped"

    turns = [batch(("step", {"n": 1}), ("step", {"n": 2}))]
    guarded(agent_of(turns, [step], callback_handler=PrintingCallbackHandler()))
    assert (order, capsys.readouterr().out) == ([1, 1, 2, 2], "")


@pytest.mark.parametrize("stalled", ["model", "tool"])
def test_the_deadline_leaves_a_stalled_call_behind_and_nothing_starts_after_it(
    work, ran, stalled, let_pass
):
    release, ended = threading.Event(), threading.Event()

    def stall():
        let_pass(100)
        return release.wait(120)

    @tool
    def hang() -> str:
        """Hang."""
        stall()
        return "late"

    def note_end(event: AfterInvocationEvent):
        ended.set()

    # The stalled model blocks the event loop itself, where no timeout of asyncio's can fire.
    turn = batch(("hang", {}), ("work", {}))
    turns = [turn if stalled == "tool" else lambda _: stall() and turn]
    agent = agent_of(turns, [hang, work], [note_end])
    ending = guarded(agent, seconds=100)
    assert (ending.stop, ending.usage["model_calls"], ended.is_set()) == ("deadline", 1, False)
    assert ending.tools == (["hang"] if stalled == "tool" else [])
    release.set()
    assert ended.wait(120)
    assert (ran, len(agent.model.requests)) == ([], 1)


def test_a_tool_left_behind_is_signalled_to_stop(let_pass):
    signalled = threading.Event()

    @tool(context=True)
    def hang(tool_context: ToolContext) -> None:
        """Hang."""
        let_pass(100)
        while not tool_context.cancel_signal.is_set():
            time.sleep(0.01)
        signalled.set()

    assert guarded(agent_of([call("hang")], [hang]), seconds=100).stop == "deadline"
    assert signalled.wait(120)


def test_a_tool_that_never_returns_does_not_keep_the_process_alive():
    code = """
import threading, strands
from scripted_agents import agent_of, call, guarded

@strands.tool
def hang():
    threading.Event().wait()

print(guarded(agent_of([call("hang")], [hang]), seconds=0.3).stop)
"""
    here = Path(__file__).parent
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=here, timeout=280)
    assert printed == b"deadline\n"
