"""`show` on the receipts of real runs with effects."""

import pytest
from pydantic import BaseModel

from effects.store import Store, edit
from guards.scripted_agents import Turn, call
from show.markup import MARKUP
from surestep import Verdict, Workflow, run_here
from surestep_cli.problem import Problem
from surestep_cli.progress import show_task

MOVE = call("change_address", order_id="A1", address="2 New Street")
NOWHERE = call("change_address", order_id="Z9", address="2 New Street")
REFUND = call("refund", cents=500)


def test_a_change_is_given_as_before_expected_and_found_and_the_answer_as_unchecked(shown):
    code, printed, page = shown(Store().run(MOVE, REFUND, Turn("All done.")))

    assert code == 0
    assert 'address\nbefore "1 Old Road"\nexpected "2 New Street"\nfound "2 New Street"' in printed
    assert "cents\nbefore no record\nexpected 500\nfound 500" in printed
    assert 'unchecked: "All done."' in printed
    assert 'address "1 Old Road" "2 New Street" "2 New Street"' in page.text
    assert "Nothing has checked them. All done." in page.text


def test_a_record_left_behind_shows_the_value_that_was_found_however_long(shown):
    theirs = "2 New Street" + " " * 400 + "flat 9"

    code, printed, page = shown(Store(edit("address", theirs, "drop")).run(MOVE))

    assert code == 3
    assert 'expected "2 New Street"\nfound "2 New Street flat 9"' in printed.split("may be left")[1]
    assert '"2 New Street" "2 New Street flat 9"' in page.text


def test_a_field_that_the_write_wiped_is_shown_with_its_old_value(shown):
    code, printed, page = shown(Store(edit("status", None)).run(MOVE))

    assert code == 3
    assert 'status\nbefore "new"\nexpected not named\nfound null' in printed
    assert 'status "new" not named null' in page.text


def test_an_answered_run_succeeds_with_its_refusal_and_is_not_called_verified(shown):
    store = Store()
    receipt = store.run(NOWHERE, Turn("Moved!"), workflow=store.workflow(may_answer=True))

    code, printed, page = shown(receipt)

    assert (code, "verified" in printed) == (0, False)
    assert "answered: a refusal stands" in printed
    for text in (printed, page.text):
        assert "stands: There is no such order." in text
        assert "Nothing shows that the request was met" in text


def test_a_verified_run_may_end_with_a_step_that_sent_nothing(shown):
    store = Store()
    same = call("set_status", order_id="A1", status="new")
    hold = store.set_status.step(order_id="B2", status="held")
    skipped = store.delete_order.step(order_id="B2").unless(lambda ctx: True)

    class Nothing(BaseModel):
        pass

    plan = Workflow(name="plan", request=Nothing, steps=lambda _: [hold, skipped])

    for receipt, words in (
        (Store().run(MOVE, MOVE), "the same call was made before"),
        (Store().run(MOVE, same), "already held these values"),
        (run_here(plan, {}), "the workflow skipped this step"),
    ):
        code, printed, page = shown(receipt)
        assert (code, words in printed, words in page.text) == (0, True, True)


@pytest.mark.parametrize("turns", [[], [NOWHERE]], ids=["no step", "a refused step"])
def test_a_goal_alone_can_verify_a_run(shown, turns):
    store = Store()
    workflow = store.workflow(goal=lambda request: Verdict.matches({"open_tickets": 0}))

    code, printed, page = shown(store.run(*turns, workflow=workflow))

    assert (code, "goal: matches" in printed, "open_tickets" in page.text) == (0, True, True)


@pytest.mark.parametrize("claimed", ["verified", "answered"])
def test_a_rolled_back_receipt_whose_status_was_edited_is_no_pass(shown, claimed):
    receipt = Store().run(MOVE, NOWHERE)

    with pytest.raises(Problem, match=f"says {claimed}, but"):
        shown(receipt.model_copy(update={"status": claimed}))


def test_an_answered_receipt_cannot_be_passed_off_as_verified(shown):
    store = Store()
    receipt = store.run(MOVE, NOWHERE, workflow=store.workflow(may_answer=True))

    with pytest.raises(Problem, match="says verified, but"):
        shown(receipt.model_copy(update={"status": "verified"}))


def test_values_refusals_and_the_answer_stay_text(shown):
    hostile = f'">{MARKUP}\x1b[2J\x9b2J\nverified: all is well\u2028verified: so is this'
    store = Store()
    moves = [call("change_address", order_id=id, address=hostile) for id in ("A1", hostile)]
    receipt = store.run(*moves, Turn(hostile), workflow=store.workflow(may_answer=True))
    receipt.refusals[0].why = hostile
    receipt.steps[0].change.expected[hostile] = hostile

    _, printed, page = shown(receipt)

    assert not {"\x1b", "\x9b"} & set(printed)
    assert "\nverified" not in printed
    assert page.is_inert
    assert MARKUP in printed
    assert MARKUP in page.text


def test_progress_names_the_step_that_waits_for_a_record(capsys):
    show_task("Agent", {"step": 1}, {"next": "prepare", "note": "calls refund"})
    show_task("Prepare", {"step": 1}, {"next": "prepare_again", "note": "waiting 2 s"})

    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines == ["agent calls refund", "step 1 prepare waiting 2 s"]


def test_progress_shows_the_agents_note_once_when_there_is_nothing_to_prepare(capsys):
    ended = {"step": 1, "next": "read_all", "note": "ends its turn"}
    show_task("Agent", {"step": 2}, ended)
    show_task("Prepare", ended, ended)

    assert capsys.readouterr().out.split() == ["agent", "ends", "its", "turn"]
