import pytest
from strands import ToolContext, tool

from guards.scripted_agents import BUCKET, ScriptedModel, Turn, agent_of, call, guarded, replies
from manual import blocks


@pytest.fixture(scope="module")
def examples():
    """What the page's examples define, each having run on its own."""
    defined = {}
    for code in blocks("docs/guards.md"):
        exec(code, names := {"__name__": "example"})
        defined |= names
    return defined


def test_the_documented_agent_blocks_a_repeat(examples):
    agent = examples["build_agent"](ScriptedModel([call("search", origin="JFK")] * 3), BUCKET)
    agent("go")
    assert [reply["status"] for reply in replies(agent.messages)] == ["SUCCESS"] * 2 + ["FAILED"]


def test_the_documented_tool_reads_a_pointer(examples, s3, store):
    pointer = store.put_records({"stops": n % 2} for n in range(10)).pointer
    agent = agent_of([call("count_nonstop", pointer=pointer)], [examples["count_nonstop"]])
    guarded(agent, s3=s3, run_id=store.run_id)
    assert replies(agent.messages)[0]["message"] == "5 fares are nonstop."


def research_tool(researcher):
    @tool(context=True)
    def research(question: str, tool_context: ToolContext) -> str:
        """Ask the researcher."""
        return str(researcher(question, invocation_context=tool_context.invocation_context))

    return research


@pytest.mark.parametrize("listed", [False, True], ids=["given the context", "listed as a tool"])
def test_the_tokens_of_an_agent_that_is_called_as_documented_count(listed):
    usage = {"inputTokens": 49_000, "outputTokens": 1000, "totalTokens": 50_000}
    researcher = agent_of([Turn("Paris.", usage=usage)], name="research")
    research = researcher if listed else research_tool(researcher)
    turn = call("research", **{"input" if listed else "question": "Where?"})
    ending = guarded(agent_of([turn], [research]), tokens=5000)
    assert (ending.stop, ending.usage["input_tokens"]) == ("tokens", 49_010)
