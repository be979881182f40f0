"""What the library assumes of Strands' private names, and of its words where it has no type."""

import ast
import logging
import re
from pathlib import Path

import pytest
import strands
from strands import ToolContext, tool
from strands.context_manager import ContextManager, Offload
from strands.hooks import (
    AfterInvocationEvent,
    BeforeInvocationEvent,
    BeforeModelCallEvent,
    BeforeToolCallEvent,
    HookRegistry,
)
from strands.middleware import ExecuteToolStage, InvokeModelStage, ToolResultEvent
from strands.session import SnapshotSessionManager
from strands.storage import InMemoryStorage
from strands.tools import PythonAgentTool

import surestep
from guards.scripted_agents import agent_of, batch, call, replies, results
from surestep.guards import TerminalStates, terminal_state
from surestep.guards import strands_internals as internals


@tool
def double(n: int) -> int:
    """Double a number."""
    return 2 * n


def answer_of(one_tool, **options):
    agent = agent_of([call(one_tool.tool_name, n=2)], [one_tool], **options)
    agent("go")
    return results(agent.messages)[0]


def test_a_tools_stream_is_given_its_context_under_the_known_keyword():
    given = {}

    class Spy(PythonAgentTool):
        async def stream(self, tool_use, invocation_state, **options):
            given.update(options)
            yield {"toolUseId": tool_use["toolUseId"], "status": "success", "content": []}

    answer_of(Spy("double", double.tool_spec, print))

    assert given[internals.TOOL_CONTEXT].tool_use["input"] == {"n": 2}


def test_only_the_hooks_of_a_context_manager_are_known_to_cut_results():
    def cutting(context_manager):
        hooks = agent_of([], context_manager=context_manager).hooks
        return list(filter(internals.cuts_results, internals.callbacks_in(hooks)))

    assert cutting(ContextManager())
    assert not cutting(False)


def test_the_callbacks_for_every_kind_of_event_are_listed_by_the_events_names():
    hooks = HookRegistry()
    hooks.add_callback(BeforeInvocationEvent, print)
    hooks.add_callback(AfterInvocationEvent, repr)

    assert internals.callbacks_in(hooks) == [repr, print]


def test_copied_hooks_keep_their_order_and_leave_the_source_as_it_was():
    source, target, event = HookRegistry(), HookRegistry(), BeforeInvocationEvent(agent=None)
    for order, callback in [(3, print), (2, ascii), (1, repr)]:
        source.add_callback(BeforeInvocationEvent, callback, order=order)

    internals.copy_hooks(source, target, keep=lambda callback: callback is not ascii)
    target.add_callback(BeforeInvocationEvent, id, order=2)

    assert list(target.get_callbacks_for(event)) == [repr, id, print]
    assert list(source.get_callbacks_for(event)) == [repr, ascii, print]


def test_the_middleware_of_every_stage_is_listed():
    agent = agent_of([])
    agent.add_middleware(InvokeModelStage, print)
    agent.add_middleware(ExecuteToolStage, repr)

    assert {print, repr} <= set(internals.middleware_of(agent))


@pytest.mark.parametrize(
    "stage", [InvokeModelStage, InvokeModelStage.Input, InvokeModelStage.Output]
)
def test_middleware_is_found_inside_its_adapter(stage):
    agent = agent_of([])
    agent.add_middleware(stage, print)

    assert print in map(internals.without_adapter, internals.middleware_of(agent))


def test_temporary_middleware_runs_only_inside_its_block():
    agent, seen = agent_of([]), []

    with internals.temporary_middleware(agent):
        agent.add_middleware(InvokeModelStage.Input, lambda asked: seen.append(1) or asked)
        agent("inside")
    agent("outside")

    assert seen == [1]


def test_a_session_manager_is_noticed():
    kept = agent_of([], session_manager=SnapshotSessionManager("chat", storage=InMemoryStorage()))

    assert internals.has_session_manager(kept)
    assert not internals.has_session_manager(agent_of([]))


def test_strategies_for_single_results_are_told_from_those_for_the_conversation():
    single, whole = (Offload.drop(t).when(block_threshold=2_000) for t in ("tool_results", "*"))
    agent = agent_of([], context_manager=ContextManager(strategies=[single, whole]))

    found = internals.conversation_strategies(agent)

    assert (whole in found, single in found) == (True, False)
    assert internals.conversation_strategies(agent_of([], context_manager=False)) == []


def test_the_context_managers_own_tool_is_told_from_others():
    tools = agent_of([], [double], context_manager=ContextManager()).tool_registry.registry

    assert [name for name in tools if internals.is_retrieval_tool(tools[name])] == [
        "retrieve_context"
    ]


def test_a_tools_metadata_validates_its_arguments():
    assert internals.metadata_of(double).validate_input({"n": "2"}) == {"n": 2}


def test_the_options_of_the_tool_decorator_are_read_back():
    @tool(context="given", typed_input=True)
    def look(given: ToolContext) -> None:
        """Look."""

    assert internals.decorator_options(look) == {"context": "given", "typed_input": True}
    assert internals.decorator_options(double) == {"context": False, "typed_input": False}


def test_a_copy_of_a_tool_calls_another_function():
    tripled = internals.with_function(double, lambda n: 3 * n)

    assert [answer_of(one)["content"] for one in (tripled, double)] == [
        [{"text": "6"}],
        [{"text": "4"}],
    ]


def test_a_copy_of_a_tool_has_its_result_made_from_what_the_function_returned():
    def make(use_id, returned, exception=None):
        content = [{"json": {"returned": returned}}]
        return ToolResultEvent({"toolUseId": use_id, "status": "success", "content": content})

    made = answer_of(internals.with_result_maker(double, make))

    assert made["content"] == [{"json": {"returned": 4}}]


def test_recorded_usage_is_added_to_the_invocations():
    agent, totals = agent_of([]), []

    def record(event: AfterInvocationEvent):
        usage = {"inputTokens": 100, "outputTokens": 0, "totalTokens": 100}
        internals.record_usage(event.invocation_context, usage)
        totals.append(event.invocation_context.usage["totalTokens"])

    agent.add_hook(record)
    agent("go")

    assert totals == [115]


def test_a_later_hook_sees_the_corrected_estimate_of_tokens():
    agent, seen = agent_of([]), []
    agent.add_hook(lambda event: internals.set_projected_tokens(event, 7), BeforeModelCallEvent)
    agent.add_hook(lambda event: seen.append(event.projected_input_tokens), BeforeModelCallEvent)

    agent("go")

    assert seen == [7]


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_interrupts_id_is_known_beforehand_also_in_a_sub_agent(is_nested):
    ids = []

    def ask(event: BeforeToolCallEvent):
        ids.append(internals.interrupt_id(event, "gate"))
        event.interrupt("gate")

    agent = agent_of([call("double", n=2)], [double], [ask], name="clerk")
    if is_nested:
        agent = agent_of([call("clerk", input="go")], [agent.as_tool()])

    (interrupt,) = agent("go").interrupts

    assert interrupt.id.endswith(ids[0])


def test_a_call_that_strands_has_only_started_is_known_by_its_words():
    assert terminal_state(answer_of(double, background_tasks={"always": [double]})) == "PENDING"


def test_the_log_line_with_garbled_arguments_is_known_by_its_words(caplog):
    with caplog.at_level(logging.WARNING):
        agent_of([batch(("double", '{"card": "4111'))], [double])("go")

    assert "4111" not in caplog.text


def test_bad_arguments_are_known_by_what_raised_the_error_and_not_by_its_words():
    @tool
    def mimic(n: int) -> int:
        """Fail after running."""
        raise ValueError("Validation failed for input parameters: a secret")

    turns = [batch(("double", {"n": "two"}), ("mimic", {"n": 2}))]
    agent = agent_of(turns, [double, mimic], [TerminalStates()])
    agent("go")

    refused, failed = (reply["message"] for reply in replies(agent.messages))
    assert refused.startswith("Correct the arguments.")
    assert failed == "mimic failed with an internal error. Its effect is unknown."


def private_names(path):
    """Each name with one leading underscore that the file reads, imports or spells in a string."""
    inherited = {*vars(HookRegistry()), *vars(double), *vars(strands.ModelRetryStrategy())}
    for node in ast.walk(ast.parse(path.read_text())):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                words = [name] if name in inherited else []
            case ast.Attribute(attr=name):
                words = [name]
            case ast.Constant(value=str(text)) if " " not in text:
                words = text.split(".")
            case ast.ImportFrom(module=str(text)) if text.startswith("strands"):
                words = [*text.split("."), *(alias.name for alias in node.names)]
            case ast.alias(name=text) if text.startswith("strands"):
                words = text.split(".")
            case _:
                words = []
        yield from (word for word in words if word[:1] == "_" and word[1:2].isalpha())


def test_no_other_module_of_the_library_uses_a_private_name_of_strands():
    source = " ".join(path.read_text() for path in Path(strands.__file__).parent.rglob("*.py"))
    of_strands = set(re.findall(r"(?<=[.\"])_[a-z]\w*", source))

    users = {
        path.name: found
        for path in Path(surestep.__file__).parent.rglob("*.py")
        if re.search("strands|agents|guards", f"{path.parent.name} {path.read_text()}")
        if (found := set(private_names(path)) & of_strands)
    }

    assert users.keys() == {"strands_internals.py"}, users
