"""Races that the simulation meets too seldom to guard, each played out task by task."""

from datetime import UTC, datetime, timedelta

import pytest
from greenlet import getcurrent, greenlet
from pydantic import BaseModel

from core.stepping import start
from effects.store import Store, edit
from guards.scripted_agents import call
from simulation.mutation import Mutant
from surestep import Workflow
from surestep.core.questions import Ruled, Ruling

OLD, NEW = "1 Old Road", "2 New Street"
MOVE = call("change_address", order_id="A1", address=NEW)
BACK = call("change_address", order_id="A1", address=OLD)
CRASH = RuntimeError("The model is down.")
LOADED_AFTER_THE_READ = "asked_about(ctx, run.world.questions.of(run.id))"


class Nothing(BaseModel):
    pass


class Orders(dict):
    """Calls `before_read` once, just before the next read."""

    before_read = None

    def get(self, order_id):
        meanwhile, self.before_read = self.before_read, None
        if meanwhile:
            meanwhile()
        return super().get(order_id)


def watched(store):
    store.orders = Orders(store.orders)
    return store


def test_a_second_closer_does_not_take_one_steps_undo_for_a_later_steps_write():
    store = Store("ok", "error")
    run = start(store.workflow(), MOVE, BACK).until("Write receipt")

    # Step 1 has been undone, and the old address is just what step 2 expects.
    assert run.closer().finish() == "needs_attention"
    assert (store.address, store.undone) == (OLD, ["address"])


def test_a_later_steps_write_that_stays_is_not_taken_for_an_earlier_steps_absence():
    store = Store(undos=["refuse"] * 3)
    receipt = store.run(call("set_status", order_id="A1", status="picking"), MOVE, BACK, CRASH)

    assert [left.step for left in receipt.left_behind] == [2, 3]
    assert (store.orders["A1"]["status"], store.address) == ("new", OLD)


def test_a_slow_closer_does_not_undo_a_step_that_another_has_restored():
    store = watched(Store(undos=["drop"]))
    slow = start(store.workflow(), MOVE, BACK, CRASH).until("Confirm undo")
    store.orders["A1"]["address"] = NEW  # The undo shows after all.
    other, reading = slow.closer(), greenlet(lambda: slow.until("Undone?"))

    def both_are_about_to_read():
        store.orders.before_read = getcurrent().switch
        reading.switch()

    store.orders.before_read = both_are_about_to_read
    other.until("Write receipt")
    reading.switch()  # The undo of step 1 has brought back what step 2 wrote.
    slow.until("Read undo back")

    assert (other.finish(), store.address) == ("failed", OLD)


def test_a_second_closer_does_not_come_back_to_a_step_that_is_restored():
    store = Store()
    run = start(store.workflow(), MOVE, CRASH).until("Write receipt")
    store.orders["A1"]["address"] = NEW  # The customer makes the same change.

    assert (run.closer().finish(), store.address) == ("failed", NEW)


def test_a_wait_does_not_settle_an_undo_that_another_closer_sent_meanwhile():
    store = Store(undos=["drop", "drop"], visible_within=30)
    first = start(store.workflow(), MOVE, CRASH).until("Confirm undo")
    first.closer().until("Undo").step()

    first.until("Undone?").step()

    assert (first.at, len(store.undone)) == ("Confirm undo", 2)


def test_a_refusal_that_comes_after_the_read_cannot_end_a_step_that_is_sent_again():
    def is_slow_to_refuse(store):
        run.at = "Read back"  # The execution has given up on this task.
        copies.append(run.until("Settle").until("Read back").copy())
        run.until("Send")
        return "refuse"

    store, copies = Store(is_slow_to_refuse, idempotent=True), []
    run = start(store.workflow(), MOVE).until("Send")
    run.copy().step()
    copies[0].step()

    assert (run.finish(), store.address) == ("verified", NEW)


def test_a_slow_copy_of_prepare_does_not_take_the_steps_own_write_for_what_was_there():
    store = watched(Store())
    run = start(store.workflow(), MOVE, CRASH).until("Prepare")
    store.orders.before_read = lambda: run.until("Read back")
    run.copy().step()

    assert (run.finish(), store.address) == ("failed", OLD)


def test_an_undo_task_that_comes_after_the_next_read_does_nothing():
    store = Store()
    run = start(store.workflow(), MOVE, CRASH).until("Undo")
    late, run.at = run.copy(), "Read undo back"
    store.orders["A1"]["address"] = "3 Own Way"
    run.step()
    late.step()

    assert (run.finish(), store.address) == ("needs_attention", "3 Own Way")


@pytest.mark.parametrize("was_declined", [False, True])
def test_an_agents_function_cannot_have_a_call_sent_without_its_approval(was_declined):
    store = Store(approve=True)
    run = start(store.workflow(), MOVE).until("Prepare")
    forged = run.state | {"next": "send"}
    if was_declined:
        run.until("Agent")
    run.at, run.state = "Prepare", forged

    assert (run.finish(), store.sent, store.address) == ("failed", [], OLD)


def approving(at):
    return lambda question: Ruling(outcome=Ruled.APPROVED, at=at(question))


def test_an_approval_counts_only_with_a_read_that_came_after_it():
    class SlowOrders(dict):
        def get(self, order_id):
            found = dict(self[order_id])
            while meanwhile:
                meanwhile.pop()()
            return found

    def approved_and_then_edited():
        run.until("Prepare")
        store.orders["A1"]["status"] = "shipped"

    store, meanwhile = Store(approve=True), []
    store.orders = SlowOrders(store.orders)
    approver = approving(lambda question: question.asked)
    run = start(store.workflow(), MOVE, approver=approver).until("Prepare")
    meanwhile.append(approved_and_then_edited)
    run.copy().step()

    assert run.finish() == "verified"
    asked = run.world.questions.of("run")
    assert [one.question.record["status"] for one in asked] == ["new", "shipped"]


@pytest.mark.parametrize(("late", "outcome"), [(0, ("verified", NEW)), (1, ("failed", OLD))])
def test_a_yes_counts_if_it_was_given_in_time_however_late_the_run_looks(
    monkeypatch, late, outcome
):
    store = Store(approve=True)
    approver = approving(lambda question: question.expires + timedelta(seconds=late))
    run = start(store.workflow(), MOVE, approver=approver).until("Ask", times=2)
    monkeypatch.setattr(run.world.clock, "now", lambda: datetime.now(UTC) + timedelta(days=2))

    assert (run.finish(), store.address) == outcome


def test_equal_values_that_follow_a_refusal_are_not_undone():
    store = Store(edit("address", NEW, "refuse"))
    steps = [
        store.change_address.step(order_id="A1", address=NEW),
        store.change_address.step(order_id="nowhere", address=NEW),
    ]
    run = start(Workflow(name="moves", request=Nothing, steps=lambda _: steps), request={})

    assert (run.finish(), store.address, store.undone) == ("needs_attention", NEW, [])


@pytest.mark.ci
@pytest.mark.parametrize(
    ("test", "function", "old", "new"),
    [
        (
            test_a_second_closer_does_not_take_one_steps_undo_for_a_later_steps_write,
            *("core.effects.is_passed", "return any(", "return False and any("),
        ),
        (
            test_a_later_steps_write_that_stays_is_not_taken_for_an_earlier_steps_absence,
            *("core.effects.is_covered", "return any(", "return False and any("),
        ),
        (
            test_a_second_closer_does_not_come_back_to_a_step_that_is_restored,
            *("core.effects.has_nothing_to_undo", "restored or ", ""),
        ),
        (
            test_a_slow_closer_does_not_undo_a_step_that_another_has_restored,
            *("core.undoing.should_undo", "not effects.has_nothing", "True or effects.has_nothing"),
        ),
        (
            test_a_wait_does_not_settle_an_undo_that_another_closer_sent_meanwhile,
            *("core.effects.has_settled", " and cursor.first_read == answers_in(history)", ""),
        ),
        (
            test_a_refusal_that_comes_after_the_read_cannot_end_a_step_that_is_sent_again,
            *("engine.memory.MemoryLedger.answer", "answer in REFUSALS", "False"),
        ),
        (
            test_an_approval_counts_only_with_a_read_that_came_after_it,
            *("engine.prepare.prepare", "asked_about(ctx, asked)", LOADED_AFTER_THE_READ),
        ),
        (
            test_a_slow_copy_of_prepare_does_not_take_the_steps_own_write_for_what_was_there,
            *("engine.memory.MemoryLedger.fix_intent", "self.step(run_id, step).intent or ", ""),
        ),
        (
            test_an_undo_task_that_comes_after_the_next_read_does_nothing,
            *("engine.verify.read_undo_back", "len(run.ledger.undos(which)) if", "-1 if"),
        ),
        (
            test_equal_values_that_follow_a_refusal_are_not_undone,
            *("core.effects.may_restore", "was_taken(history.sends) and ", ""),
        ),
    ],
)
def test_each_race_is_lost_without_its_rule(test, function, old, new):
    with Mutant(function, old, new, needs="").applied(), pytest.raises(AssertionError):
        test()
