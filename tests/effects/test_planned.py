"""Effects as the steps of a planned Workflow, and steps that are skipped."""

import asyncio
import sqlite3
from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from effects.store import Store, statuses
from surestep import CodeStep, Reply, Verdict, Workflow, effect, run_here


class Nothing(BaseModel):
    pass


def run(*steps):
    workflow = Workflow(name="planned", request=Nothing, steps=lambda _: steps)
    return run_here(workflow, {}, settle_seconds=0)


@dataclass
class Note(CodeStep):
    _store: Store
    skips: object = True

    def skip_if(self, ctx):
        return self.skips

    def write(self, ctx):
        self._store.emails["note"] = {"text": "ours"}

    def read_back(self, ctx):
        note = self._store.emails.get("note")
        return Verdict.matches(note) if note else Verdict.absent()

    def undo(self, ctx):
        self._store.emails.pop("note")


def test_one_order_goes_from_new_to_picking_to_shipped_with_no_model():
    store = Store("drop")
    receipt = run(
        *(store.set_status.step(order_id="A1", status=s) for s in ("new", "picking", "shipped"))
    )

    assert (receipt.status, store.orders["A1"]["status"]) == ("verified", "shipped")
    assert statuses(receipt) == ["unchanged", "verified", "verified"]


def test_what_is_so_already_counts_as_done():
    store = Store()

    assert (run(store.set_status.step(order_id="A1", status="new")).status, store.sent) == (
        "verified",
        [],
    )


def test_a_plan_means_the_steps_that_it_repeats():
    store = Store()

    assert run(*[store.take.step(sku="pen", n=1) for _ in range(3)]).status == "verified"
    assert store.stock["pen"] == 7


@pytest.mark.parametrize(("plan", "sends"), [(["decline"], 1), (["refuse"] * 3, 3)])
def test_a_refused_step_fails_the_run_and_is_not_undone(plan, sends):
    store = Store("ok", *plan)
    receipt = run(store.refund.step(cents=5), store.set_status.step(order_id="A1", status="held"))

    assert (receipt.status, store.refunded, store.undone) == ("failed", [], ["refund"])
    assert store.sent.count("status") == sends


def test_a_step_is_skipped_on_earlier_evidence():
    store = Store()
    receipt = run(
        store.set_status.step(order_id="A1", status="held"),
        store.refund.step(cents=1).unless(lambda ctx: ctx.evidence(1)["total"] > 10),
        store.refund.step(cents=2).unless(lambda ctx: ctx.evidence(1)["total"] > 20),
        Note(store, skips=False),
    )

    assert (receipt.status, store.refunded, list(store.emails)) == ("verified", [2], ["note"])
    assert statuses(receipt) == ["verified", "skipped", "verified", "verified"]


def test_a_skipped_step_is_never_undone_or_named():
    store = Store("ok", "decline")
    store.emails["note"] = {"text": "somebody else's"}
    skipped = [Note(store), store.email.step(text="Hi").unless(lambda ctx: True)]
    receipt = run(store.refund.step(cents=1), *skipped, store.refund.step(cents=2))

    assert (receipt.status, store.refunded, list(store.emails)) == ("failed", [], ["note"])
    assert statuses(receipt) == ["undone", "skipped", "skipped", "failed"]


@pytest.mark.parametrize("skips", [True, None, "yes"])
def test_a_run_in_which_nothing_is_done_is_no_pass(skips):
    store = Store()

    assert (run(Note(store, skips)).status, store.emails) == ("failed", {})


def test_a_step_that_calls_an_effect_itself_fails_the_run():
    store = Store()

    class Sneaky(Note):
        def write(self, ctx):
            super().write(ctx)
            store.set_status("A1", "held")

    assert (run(Sneaky(store, False)).status, store.sent, store.emails) == ("failed", [], {})


def test_a_tool_can_use_a_connection_that_belongs_to_the_callers_thread():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE notes (text TEXT)")

    def note():
        row = database.execute("SELECT text FROM notes").fetchone()
        return row and {"text": row[0]}

    @effect(on=note, expect=lambda text: {"text": text})
    def add_note(text: str) -> Reply:
        """Add the note."""
        database.execute("INSERT INTO notes VALUES (?)", [text])
        return Reply.success("Added.")

    assert (run(add_note.step(text="Hi")).status, note()) == ("verified", {"text": "Hi"})
    database.close()


@pytest.mark.parametrize("under_a_loop", [False, True])
@pytest.mark.parametrize("kind", ["starts a loop", "async", "async generator"])
def test_a_tool_may_be_async_or_start_a_loop_wherever_the_run_is(kind, under_a_loop):
    saved = {}

    def note():
        return saved or None

    async def save(text: str) -> Reply:
        """Save the note."""
        await asyncio.sleep(0)
        saved["text"] = text
        return Reply.success("Saved.")

    async def stream(text: str):
        """Save the note, and say how it is going."""
        yield "Saving."
        yield await save(text)

    def wait(text: str) -> Reply:
        """Save the note, and wait for it."""
        return asyncio.run(save(text))

    tool = {"starts a loop": wait, "async": save, "async generator": stream}[kind]
    step = effect(on=note, expect=lambda text: {"text": text})(tool).step(text="Hi")

    async def run_in_a_loop():
        return run(step)

    receipt = asyncio.run(run_in_a_loop()) if under_a_loop else run(step)

    assert (receipt.status, saved) == ("verified", {"text": "Hi"})
    assert "Saved." in receipt.steps[0].attempts[0].claimed
