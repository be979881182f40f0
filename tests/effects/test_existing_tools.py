"""Tools and agents as teams have already written them."""

import asyncio
import logging
import sqlite3
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field
from strands import Agent, ToolContext, tool
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage
from strands.tools import PythonAgentTool

from effects.store import Store, statuses
from guards.scripted_agents import Turn, agent_of, call, replies
from surestep import AgentWorkflow, Context, Reply, effect, secrets
from surestep.engine.world import Clock

MOVE = call("change_address", order_id="A1", address="2 New Street")


def run(tools, *turns, reads=(), **options):
    workflow = AgentWorkflow(name="own", reads=reads, agent=lambda m: Agent(m, tools=tools))
    return Store().run(*turns, workflow=workflow, **options)


class Row:
    def __init__(self):
        self.held = None

    def read(self):
        return self.held

    def put(self, **fields):
        self.held = fields
        return Reply.success("Put.")


@pytest.mark.parametrize("value", ["01234", "NO", 5, {"name": "n", "vat": "X1"}])
def test_a_tool_with_a_schema_is_sent_what_the_model_gave(value):
    row = Row()

    def put(use, **_):
        row.put(**use["input"])
        return {"toolUseId": use["toolUseId"], "status": "success", "content": [{"text": "Put"}]}

    kinds = [{"type": kind} for kind in ("string", "integer", "boolean")]
    kinds.append({"type": "object", "properties": {"name": {}, "city": {}}})
    schema = {"json": {"type": "object", "properties": {"value": {"anyOf": kinds}}}}
    inner = PythonAgentTool("put", {"name": "put", "description": "P.", "inputSchema": schema}, put)
    wrapped = effect(on=row.read, expect=lambda value: {"value": value})(inner)

    assert (run([wrapped], call("put", value=value)).status, row.held) == (
        "verified",
        {"value": value},
    )


class Note(BaseModel):
    text: str
    id: UUID = Field(default_factory=uuid4)


def test_a_default_that_differs_each_time_is_drawn_once():
    row = Row()

    @effect(on=row.read, expect=lambda note: note)
    def add(note: Note) -> Reply:
        """Add."""
        return row.put(**note)

    assert (run([add], call("add", note={"text": "a"})).status, row.held["text"]) == (
        "verified",
        "a",
    )


@pytest.mark.parametrize("cents", ["nan", "-inf"])
def test_a_number_that_no_limit_can_catch_is_refused(cents):
    row = Row()

    @effect(on=row.read, expect=lambda cents: {"cents": cents}, approve=lambda cents: cents > 100)
    def pay(cents: float) -> Reply:
        """Pay."""
        return row.put(cents=cents)

    assert (statuses(run([pay], call("pay", cents=cents))), row.held) == (["refused"], None)


def test_a_tool_gets_its_agents_state_an_id_of_its_own_and_a_typed_ctx():
    row, ids = Row(), []

    @tool(context=True)
    def sign_in(tool_context: ToolContext) -> str:
        """Sign in."""
        tool_context.agent.state.set("who", "ann")
        return "Signed in."

    @effect(on=row.read, expect=lambda n: {"n": n})
    @tool(context=True)
    def put(n: int, tool_context: ToolContext, ctx: Context) -> Reply:
        """Put."""
        ids.append(tool_context.tool_use["toolUseId"])
        return row.put(n=n, who=tool_context.agent.state.get("who"), step=ctx.step)

    receipt = run(
        [sign_in, put], call("sign_in"), call("put", n=1), call("put", n=2), reads=["sign_in"]
    )

    assert (receipt.status, row.held) == ("verified", {"n": 2, "who": "ann", "step": 2})
    assert (len(set(ids)), put.tool_spec["inputSchema"]["json"]["required"]) == (2, ["n"])


def test_a_tool_that_is_cancelled_leaves_its_write_in_doubt():
    store, row = Store(), Row()

    @effect(on=row.read, expect=lambda: {"n": 1})
    async def put() -> Reply:
        """Put."""
        raise asyncio.CancelledError

    receipt = run([store.change_address, put], MOVE, call("put"))

    assert (statuses(receipt), store.address) == (["undone", "needs_attention"], "1 Old Road")


def test_a_row_from_sqlite_is_a_record():
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.row_factory = sqlite3.Row
    db.execute("CREATE TABLE t AS SELECT 0 AS n")

    def only_row():
        return db.execute("SELECT * FROM t").fetchone()

    @effect(on=only_row, expect=lambda n: {"n": n})
    def put(n: int) -> None:
        """Put."""
        db.execute("UPDATE t SET n = ?", [n])

    assert (run([put], call("put", n=1)).status, only_row()["n"]) == ("verified", 1)


def test_an_agent_with_a_session_manager_is_refused(tmp_path):
    store = Store()

    def agent(model):
        session = SnapshotSessionManager("chat", storage=LocalFileStorage(str(tmp_path)))
        return Agent(model, tools=[store.change_address], session_manager=session)

    receipt = store.run(MOVE, workflow=AgentWorkflow(name="kept", agent=agent))

    assert (receipt.status, store.sent, "`after`" in receipt.reason) == ("failed", [], True)


class Payments:
    """Made anew for each request, round one backend."""

    def __init__(self, sent, connection=None):
        self.sent, self.connection = sent, connection

    def refund_made(self, order_id):
        return None

    def refund(self, order_id: str) -> Reply:
        """Refund."""
        self.sent.append(order_id)
        raise TimeoutError

    def tools(self):
        return [effect(on=self.refund_made, expect=lambda: {"made": True})(self.refund)]


@pytest.mark.parametrize("goes_down", [False, True])
def test_a_write_in_doubt_blocks_a_workflow_that_makes_its_tools_anew(goes_down):
    sent, down = [], [goes_down]

    def agent(model):
        if sent and down[0]:
            raise ConnectionError
        return Agent(model, tools=Payments(sent, object()).tools())

    workflow, refund = AgentWorkflow(name="pay", agent=agent), call("refund", order_id="A1")
    assert Store().run(refund, workflow=workflow).status == "needs_attention"
    down[0] = False

    assert (statuses(Store().run(refund, workflow=workflow)), sent) == (["refused"], ["A1"])


def test_a_write_in_doubt_blocks_a_plain_agent_with_new_tools_round_the_same_backend(monkeypatch):
    monkeypatch.setattr(Clock, "sleep", lambda *_: None)
    sent = []
    for _ in range(2):
        agent = agent_of([call("refund", order_id="A1")], Payments(sent, object()).tools())
        agent("Refund.")
        assert replies(agent.messages)[0]["status"] == "FAILED"

    assert sent == ["A1"]


def test_a_secret_in_a_record_stays_out_of_the_receipt(monkeypatch):
    monkeypatch.setattr(secrets, "_known", ("sk-0123456789abcdef",))
    store = Store(approve=True)
    store.orders["A1"]["hook"] = "https://example.com/sk-0123456789abcdef"
    receipt = store.run(call("delete_order", order_id="A1"), approver=lambda question: True)

    assert (receipt.status, "sk-01" in receipt.model_dump_json()) == ("verified", False)


def test_the_arguments_of_a_garbled_call_stay_out_of_the_log(caplog):
    caplog.set_level(logging.INFO)
    garbled = Turn(calls=[("change_address", '{"address": "2 New Str')], stop="tool_use")

    assert Store().run(garbled).status == "failed"
    assert "New Str" not in caplog.text
