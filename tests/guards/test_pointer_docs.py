import re
from pathlib import Path

from guards.scripted_agents import agent_of, call, guarded, replies

PAGE = Path(__file__).parents[2] / "docs" / "pointers.md"


def test_the_examples_run_and_the_documented_tool_reads_a_pointer(s3, store):
    defined = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL):
        exec(code, names := {"__name__": "example"})
        defined |= names
    pointer = store.put_records({"stops": n % 2} for n in range(10)).pointer
    agent = agent_of([call("count_nonstop", pointer=pointer)], [defined["count_nonstop"]])
    guarded(agent, s3=s3, run_id=store.run_id)
    assert replies(agent.messages)[0]["message"] == "5 fares are nonstop."
