import re
from pathlib import Path

import pytest

from guards.scripted_agents import BUCKET, ScriptedModel, Turn, agent_of, call, guarded, replies

PAGE = Path(__file__).parents[2] / "docs" / "guards.md"


@pytest.fixture(scope="module")
def examples():
    """What the page's examples define, each having run on its own."""
    defined = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(code, names := {"__name__": "example"})
        defined |= names
    return defined


def test_the_documented_agent_blocks_a_repeat(examples):
    agent = examples["build_agent"](ScriptedModel([call("search", origin="JFK")] * 3), BUCKET)
    agent("go")
    assert [reply["status"] for reply in replies(agent.messages)] == ["SUCCESS"] * 2 + ["FAILED"]


@pytest.mark.parametrize(
    "listed", [False, True], ids=["in the documented tool", "listed as a tool"]
)
def test_the_tokens_of_an_agent_that_is_called_as_documented_count(examples, listed):
    usage = {"inputTokens": 49_000, "outputTokens": 1000, "totalTokens": 50_000}
    researcher = agent_of([Turn("Paris.", usage=usage)], name="research")
    research = researcher if listed else examples["research_tool"](researcher)
    turn = call("research", **{"input" if listed else "question": "Where?"})
    ending = guarded(agent_of([turn], [research]), tokens=5000)
    assert (ending.stop, ending.usage["input_tokens"]) == ("tokens", 49_010)
