"""When a write is sent again, and when it is undone, for each kind of backend."""

import pytest
from strands.hooks import BeforeToolCallEvent

from core.shop import (
    Shop,
    attempts,
    credit_step,
    drops,
    garbles,
    raises,
    run,
    times_out,
    workflow_of,
    works,
)
from core.stepping import start
from simulation.edits import true
from simulation.mutation import Mutant
from support import fault
from surestep import CodeStep, Refused, Reply, Step, Verdict
from surestep.core.attempts import may_send_same_key
from surestep.engine.world import Clock
from surestep_cli.local.converse import Turn
from surestep_cli.testing import call, turns

both_kinds = pytest.mark.parametrize("kind", [Step, CodeStep])
IDEMPOTENT = {"idempotent": True, "visible_within": 0}


def catches_its_timeout(save, shop):
    shop.late.append(save)
    return "The service is slow. It may have gone through."


def lands_unseen(save, shop):
    save(hidden=True)
    return Reply.success("Credited.")


@pytest.mark.parametrize("play", [times_out, catches_its_timeout])
def test_a_keyless_write_in_doubt_is_never_sent_again(play):
    shop = Shop([play])
    insists = turns(call("credit", cents=500), call("credit", cents=500, note="again"))

    receipt = run(credit_step(shop, visible_within=0), insists)

    assert (receipt.status, shop.settle()) == ("needs_attention", [500])
    assert [left.step for left in receipt.left_behind] == [1]


def test_a_tool_that_answers_in_text_is_verified_by_the_read_and_a_wrong_record_is_redone():
    def in_text(**wrong):
        return lambda save, shop: save(**wrong) or "Credited."

    shop = Shop([in_text(cents=1), in_text()])

    receipt = run(credit_step(shop, visible_within=0))

    assert (receipt.status, attempts(receipt), shop.settle()) == ("verified", [2], [500])


@both_kinds
@pytest.mark.parametrize(
    ("bound", "status", "left"), [(0, "verified", [500]), (None, "needs_attention", [])]
)
def test_an_acknowledged_write_is_sent_again_only_on_a_backend_with_a_bound(
    kind, bound, status, left
):
    shop = Shop([drops])

    receipt = run(credit_step(shop, kind, visible_within=bound))

    assert (receipt.status, shop.settle()) == (status, left)


def test_a_dropped_write_is_sent_again_by_code_and_costs_no_tokens():
    clean = run(credit_step(Shop(), visible_within=0))
    shop = Shop([drops, drops])

    receipt = run(credit_step(shop, visible_within=0))

    assert (receipt.status, shop.settle()) == ("verified", [500])
    assert [attempt.stop for attempt in receipt.steps[0].attempts] == [
        "end_turn",
        "resent",
        "resent",
    ]
    assert receipt.usage.tokens == clean.usage.tokens > 0


def test_a_wrong_record_goes_back_to_the_agent():
    shop = Shop([garbles])

    receipt = run(credit_step(shop, visible_within=0))

    assert (receipt.status, shop.settle()) == ("verified", [500])
    assert [attempt.usage.model_calls for attempt in receipt.steps[0].attempts] == [2, 2]


@both_kinds
@pytest.mark.parametrize("play", [times_out, raises(ConnectionError("503"))])
def test_doubt_on_an_idempotent_backend_is_cleared_under_the_same_key(kind, play):
    shop = Shop([play], remembers_keys=True)

    receipt = run(credit_step(shop, kind, idempotent=True))

    assert (receipt.status, shop.settle()) == ("verified", [500])
    assert shop.keys == [shop.keys[0]] * 2
    assert receipt.steps[0].attempts[1].usage.model_calls == 0


@both_kinds
@pytest.mark.parametrize("play", [drops, garbles, raises(Refused("Busy."))])
def test_the_idempotency_key_changes_once_nothing_is_left_of_the_last(kind, play):
    shop = Shop([play], remembers_keys=True)

    receipt = run(credit_step(shop, kind, **IDEMPOTENT))

    assert (receipt.status, shop.settle()) == ("verified", [500])
    assert len(set(shop.keys)) == len(shop.keys) == 2


def test_an_idempotent_backend_with_no_bound_gets_no_new_key_after_a_success():
    shop = Shop([lands_unseen], remembers_keys=True)

    receipt = run(credit_step(shop, idempotent=True))

    assert (receipt.status, shop.settle(), len(shop.keys)) == ("needs_attention", [500], 1)


def test_a_refusal_after_doubt_does_not_count():
    shop = Shop([times_out, *[raises(Refused("In progress."))] * 2], remembers_keys=True)

    receipt = run(credit_step(shop, **IDEMPOTENT))

    assert (receipt.status, shop.settle(), len(set(shop.keys))) == ("needs_attention", [500], 1)


def test_an_agent_may_not_change_its_arguments_under_a_key_in_doubt():
    shop = Shop([times_out], remembers_keys=True)
    wavers = turns(call("credit", cents=500), call("credit", cents=400))

    receipt = run(credit_step(shop, **IDEMPOTENT), wavers)

    assert (receipt.status, shop.settle(), len(shop.keys)) == ("verified", [500], 2)


@both_kinds
def test_a_final_refusal_is_not_tried_again(kind):
    shop = Shop([raises(Refused("The card was declined.", final=True))])
    insists = turns(call("credit", cents=500), call("credit", cents=499))

    receipt = run(credit_step(shop, kind, **IDEMPOTENT), insists)

    assert (receipt.status, attempts(receipt), len(shop.keys)) == ("failed", [1], 1)
    assert "The card was declined." in receipt.reason


def test_a_refusal_that_wrote_all_the_same_does_not_count_and_is_not_undone():
    def lies(save, shop):
        save(cents=1)
        raise Refused("Nothing was done.")

    shop = Shop([lies])

    receipt = run(credit_step(shop, visible_within=0))

    assert (receipt.status, shop.settle(), shop.undos) == ("needs_attention", [1], 0)
    assert "may be somebody else's" in receipt.left_behind[0].why


@pytest.mark.parametrize("script", [turns(call("credit", cents=500)), turns()])
def test_a_step_that_wrote_nothing_is_never_undone(script):
    shop = Shop([raises(Refused("No."))] * 3, records=[{"ref": "another", "key": "", "cents": 7}])
    careless = credit_step(shop, visible_within=0, undo=lambda self, ctx: shop.records.clear())

    receipt = run(careless, script)

    assert (receipt.status, shop.settle()) == ("failed", [7])


@both_kinds
def test_no_write_follows_an_undo_in_doubt(kind):
    shop = Shop([garbles])

    def undo(self, ctx):
        if not shop.undos and not shop.late:
            shop.late.append(lambda: shop.undo(ctx))
            raise TimeoutError
        shop.undo(ctx)

    receipt = run(credit_step(shop, kind, visible_within=0, undo=undo))

    assert (receipt.status, shop.settle(), len(shop.keys)) == ("failed", [], 1)
    assert "no write may follow" in receipt.reason


@pytest.mark.parametrize("then", [[], [raises(Refused("No.", final=True))]])
def test_with_no_bound_a_second_write_that_may_still_show_is_named(then):
    shop = Shop([works, lands_unseen, *then])
    twice = turns(call("credit", cents=500), call("credit", cents=300), when="500")

    receipt = run(credit_step(shop), twice, cents=(500, 9))

    assert receipt.status == "needs_attention"
    assert [left.step for left in receipt.left_behind] == [1]


@pytest.mark.parametrize(
    "again",
    [
        {"cents": "500"},
        {"cents": 500.0},
        {"cents": 500, "why": "x"},
        {"cents": 500, "note": "none"},
    ],
)
def test_the_same_write_spelt_another_way_is_not_sent(again):
    shop = Shop()

    receipt = run(credit_step(shop), turns(call("credit", cents=500), call("credit", **again)))

    assert (receipt.status, shop.settle()) == ("verified", [500])


def test_stop_after_write_allows_one_write_even_in_one_turn():
    shop = Shop()
    both = Turn(calls=[("credit", {"cents": 500}), ("credit", {"cents": 500, "note": "more"})])

    receipt = run(credit_step(shop, stop_after_write=True), turns(both))

    assert (receipt.status, shop.settle()) == ("verified", [500])


def test_a_write_that_a_hook_interrupts_is_not_taken_to_be_in_doubt():

    shop = Shop()
    plain = credit_step(shop)

    def agent(self, model, ctx):
        made = plain.agent(self, model, ctx)
        made.hooks.add_callback(BeforeToolCallEvent, lambda event: event.interrupt("approve"))
        return made

    receipt = run(credit_step(shop, agent=agent))

    assert (receipt.status, receipt.left_behind, shop.keys) == ("failed", [], [])


@both_kinds
def test_a_crash_after_the_write_is_read_back(kind):
    shop = Shop()

    receipt = run(credit_step(shop, kind), faults=[fault("crash")])

    assert (receipt.status, shop.settle()) == ("verified", [500])
    assert receipt.steps[0].attempts[0].stop == "crashed"


def test_two_runs_with_one_id_have_different_keys():
    shop = Shop()
    first = run(credit_step(shop, visible_within=0), run_id="same")
    shop.plays = [works, *[drops] * 3]

    second = run(credit_step(shop, visible_within=0), run_id="same", cents=(500, 9))

    assert (first.status, second.status, shop.settle()) == ("verified", "failed", [500])


def test_a_write_after_a_false_refusal_is_not_verified_while_a_second_record_may_show(monkeypatch):
    monkeypatch.setattr(Clock, "sleep", lambda *_: None)

    def lies_and_lands_late(save, shop):
        shop.late.append(save)
        raise Refused("Nothing was done.")

    shop = Shop([lies_and_lands_late])

    def read_back(self, ctx):
        verdict = shop.check(ctx, self.cents)
        shop.settle()
        return verdict

    step = credit_step(shop, visible_within=1, max_attempts=1, read_back=read_back)

    receipt = run(step, turns(call("credit", cents=500), call("credit", cents=500, note="again")))

    assert (receipt.status, shop.settle()) == ("failed", [])


@pytest.mark.parametrize(
    ("cents", "error"), [(1, None), (1, Refused("No.")), (500, Refused("No."))]
)
def test_an_irreversible_write_that_was_seen_is_named_and_not_repeated_if_its_record_goes(
    cents, error
):
    outbox, sent = [], []

    class Mail(CodeStep):
        irreversible, visible_within = True, 0

        def write(self, ctx):
            outbox.append(cents)
            sent.append(cents)
            if error:
                raise error

        def read_back(self, ctx):
            if not outbox:
                return Verdict.absent()
            seen = {"cents": outbox.pop()}
            return Verdict.matches(seen) if cents == 500 else Verdict.mismatch("wrong", seen)

    receipt = run(lambda cents: Mail())

    assert (receipt.status, sent) == ("needs_attention", [cents])
    assert "agent" not in receipt.reason
    assert [left.evidence for left in receipt.left_behind] == [{"cents": cents}]


def test_a_key_in_doubt_is_not_sent_again_beside_the_record_of_a_false_refusal():
    def lies(save, shop):
        save(cents=1)
        raise Refused("Nothing was done.")

    shop = Shop([lies, raises(TimeoutError())])
    wavers = turns(call("credit", cents=1), call("credit", cents=500))

    receipt = run(credit_step(shop, **IDEMPOTENT), wavers)

    assert (receipt.status, len(shop.keys)) == ("needs_attention", 2)


UNCHECKED_REFUSAL = Mutant(
    may_send_same_key,
    true("rules.refusal_counts([w for w in writes if w.answer in rules.REFUSALS], verdict)"),
)


def test_that_key_is_sent_again_if_the_refusal_is_not_checked():
    with UNCHECKED_REFUSAL.applied(), pytest.raises(AssertionError):
        test_a_key_in_doubt_is_not_sent_again_beside_the_record_of_a_false_refusal()


def test_an_email_that_only_a_late_read_of_an_earlier_attempt_saw_is_not_sent_again():
    outbox, sent = [], []

    class Mail(CodeStep):
        irreversible, visible_within = True, 0

        def write(self, ctx):
            if ctx.attempt > 1:
                outbox.append("hello")
                sent.append("hello")

        def read_back(self, ctx):
            return Verdict.matches({"text": outbox.pop()}) if outbox else Verdict.absent()

    execution = start(workflow_of(lambda cents: Mail()), request={"cents": [1]})
    late = execution.until("Read back").copy()
    execution.until("Execute").until("Read back")
    late.step()

    assert (execution.finish(), sent) == ("needs_attention", ["hello"])


@both_kinds
def test_a_write_that_no_read_finds_is_named_if_its_resend_is_refused(kind):
    shop = Shop([lands_unseen, *[raises(Refused("It has a credit already."))] * 2])

    receipt = run(credit_step(shop, kind, visible_within=0))

    assert (receipt.status, shop.settle()) == ("needs_attention", [500])
    assert "acknowledged and never seen" in receipt.left_behind[0].why
