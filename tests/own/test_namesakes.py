"""A workflow, tool or prompt that only shares a name with one of ours gets nothing of ours."""

import json

import pytest
from pydantic import BaseModel
from strands import Agent, tool

import surestep_reference.trip.workflow  # noqa: F401  Its fault kinds are in this process.
from support import fault, surestep
from surestep import CodeStep, Workflow, run_here
from surestep_cli.testing import scripted_model

SOURCE = """
import os
from pydantic import BaseModel
from strands import Agent, tool
from surestep import FencedTable, Reply, Step, Workflow

class Request(BaseModel):
    sources: list[dict[str, str]]

def table():
    return FencedTable(os.environ["TABLE"])

class Book(Step):
    writes, fenced = ("book_flight",), True

    def __init__(self, uri):
        self.uri = uri

    def agent(self, model, ctx):
        @tool
        def book_flight(uri: str) -> Reply:
            "Book it."
            table().write(ctx, {"uri": uri})
            return Reply.success("Booked.")

        return Agent(model, tools=[book_flight], system_prompt="Write an incident report.")

    def read_back(self, ctx):
        return table().verdict(ctx, lambda row: [] if row["uri"] == self.uri else ["wrong"])

    def undo(self, ctx):
        table().undo(ctx)

def steps(request):
    return [Book(source["uri"]) for source in request.sources]

trip = Workflow(name="trip", request=Request, steps=steps)
incident = Workflow(name="incident", request=Request, steps=steps)
"""
APP = """
from aws_cdk import App, Stack
from surestep_cdk import VerifiedWorkflow, fenced_table

app = App()
stack = Stack(app, "Namesakes")
table = fenced_table(stack, "Table")
for name in ("trip", "incident"):
    made = VerifiedWorkflow(
        stack, name, workflow=f"mine:{name}", source="src", environment={"TABLE": table.table_name}
    )
    for role in (made.executor, made.verifier, made.undoer):
        table.grant_read_write_data(role)
app.synth()
"""


@pytest.mark.parametrize("system", ["Book it.", "Write an incident report."])
def test_a_tool_called_book_flight_gets_the_generic_script(system):
    booked = []

    @tool
    def book_flight(seat: str) -> str:
        """Book a seat."""
        booked.append(seat)
        return "Booked."

    Agent(scripted_model(), tools=[book_flight], system_prompt=system)('Book {"seat": "4A"}.')

    assert booked == ["4A"]


def test_a_workflow_called_trip_has_none_of_the_trips_fault_kinds():
    class Request(BaseModel):
        pass

    class Nothing(CodeStep):
        def write(self, ctx): ...
        def read_back(self, ctx): ...
        def undo(self, ctx): ...

    mine = Workflow(name="trip", request=Request, steps=lambda request: [Nothing()])

    receipt = run_here(mine, {"faults": [fault("wrong_record")]}, chaos=True)

    assert receipt.status == "rejected"
    assert "unknown fault" in receipt.reason


@pytest.mark.ci
def test_workflows_called_trip_and_incident_get_no_script_upload_sample_or_grader(tmp_path):
    request = json.dumps({"sources": [{"uri": "private.log"}]})
    for name, text in {
        "cdk.json": '{"app": "python app.py"}',
        "app.py": APP,
        "src/mine.py": SOURCE,
        "private.log": "ERROR not for the bucket",
        "examples/trip.json": request,
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    run = surestep("run", "incident", "examples/trip.json", "--json", cwd=tmp_path)
    chaos = surestep("chaos", "trip", "--runs", "2", cwd=tmp_path)

    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["steps"][0]["evidence"]["uri"] == "private.log"
    assert "Uploaded" not in run.stderr
    assert "report" not in run.stderr.lower()
    assert chaos.returncode == 0, chaos.stdout + chaos.stderr
    assert "Graded by the workflow's own read-back" in chaos.stdout
