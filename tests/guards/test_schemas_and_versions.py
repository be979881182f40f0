"""What the guards assume of Nova and of Strands."""

import json
import subprocess
import sys

from pydantic import BaseModel
from strands.tools import PythonAgentTool

from guards.scripted_agents import agent_of, guarded


class Address(BaseModel):
    city: str
    forwards_to: "Address | None" = None


class Arguments(BaseModel):
    to: Address
    others: list[Address]


def test_a_parameter_that_is_a_model_is_written_out_with_no_references():
    spec = {
        "name": "ship",
        "description": "Ship.",
        "inputSchema": {"json": Arguments.model_json_schema()},
    }
    agent = agent_of([], [PythonAgentTool("ship", spec, lambda *_: None)])

    guarded(agent)

    schema = agent.model.requests[0]["tools"][0]["inputSchema"]["json"]
    assert schema.keys() == {"type", "properties", "required"}
    assert "$ref" not in json.dumps(schema)
    for address in (schema["properties"]["to"], schema["properties"]["others"]["items"]):
        assert (address["properties"]["city"]["type"], address["required"]) == ("string", ["city"])


def test_the_guards_do_not_load_on_a_strands_that_has_moved_what_they_turn_off():
    moved = "import strands, sys; sys.modules['strands.vended_plugins.context_offloader'] = None"
    command = [sys.executable, "-c", f"{moved}; import surestep.guards"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 1
    assert "This release of Strands has no strands.vended_plugins.context_offloader" in done.stderr
