"""The rules of whole records, resends, declines and holds, through the real handlers and table."""

import json

import pytest

from effects.test_whole_record import NOTION, nested
from support import ended, eventually
from surestep import Client
from surestep.client.deployed_stack import new_run_id
from surestep_cli.testing import call, say, turns

FIELDS = {"owner": "al", "stage": "won", "paid": 0}
CLEAR = call("set_owner", owner=None)


class Deal:
    def __init__(self, stack, holds=FIELDS, **quirk):
        self.stack, self.id, self.client = stack, new_run_id("deal"), Client.of(stack)
        self.table = stack.session.resource("dynamodb").Table(stack.outputs["DealsTableName"])
        self.store({"fields": holds, "sends": 0, "quirk": quirk})

    def store(self, deal):
        self.table.put_item(Item={"deal_id": self.id, "it": json.dumps(deal)})

    @property
    def now(self):
        return json.loads(self.table.get_item(Key={"deal_id": self.id})["Item"]["it"])

    def says(self, *said):
        return self.stack.script(turns(*said, when=self.id))

    def run(self, *said):
        with self.says(*said):
            return self.stack.run("deals", {"tenant": self.id})


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [
        ({"fields": {"paid": 500}}, "other fields changed (paid)"),
        ({"locked": True}, "`check` now refuses"),
        ({"outage": NOTION}, "could not be read back"),
    ],
)
def test_a_lost_write_is_neither_verified_nor_sent_again(own_stack, quirk, reason):
    deal = Deal(own_stack, lost=True, **quirk)

    outcome = deal.run(CLEAR)

    assert (ended(outcome), deal.now["sends"]) == ("needs_attention", 1)
    assert deal.now["fields"]["owner"] == "al"
    assert reason in outcome.receipt.reason


def test_a_lost_write_to_a_deeply_nested_record_is_repaired_by_async_code(own_stack):
    deal = Deal(own_stack, FIELDS | {"tree": nested(250)}, lost=True)

    assert ended(deal.run(CLEAR)) == "verified"
    assert (deal.now["sends"], deal.now["fields"]["owner"]) == (2, None)


def test_a_blanked_field_is_named_with_its_old_value(own_stack):
    deal = Deal(own_stack, fields={"stage": None})

    outcome = deal.run(CLEAR)

    assert (ended(outcome), deal.now["sends"]) == ("needs_attention", 1)
    assert outcome.receipt.left_behind[0].change.others["stage"].before == "won"


def test_an_intervention_counts_each_call_once_from_one_invocation_to_the_next(own_stack):
    deal = Deal(own_stack)

    outcome = deal.run(*(call("refund", dollars=n) for n in (1, 2, 4, 8)))

    assert (ended(outcome), deal.now["fields"]["paid"]) == ("answered", 7)
    assert [one.why for one in outcome.receipt.refusals] == ["DENIED: Three is the limit."]


def test_a_slip_in_expect_is_no_answer_and_its_traceback_is_logged(own_stack):
    deal = Deal(own_stack, {"owner": "al"})

    assert (ended(deal.run(call("refund", dollars=5))), deal.now["sends"]) == ("failed", 0)
    assert "KeyError: 'paid'" in own_stack.logs()


def test_a_counter_in_doubt_holds_its_tenants_record_whoever_moves_it(own_stack):
    deal, other = Deal(own_stack, lost=True, times_out=True), Deal(own_stack)
    first = deal.run(call("refund", dollars=5))
    deal.store(deal.now | {"fields": FIELDS | {"paid": 5}})

    second = deal.run(CLEAR)

    assert (ended(first), deal.now["sends"]) == ("needs_attention", 1)
    assert "An earlier run may have left" in second.receipt.refusals[0].why
    assert not deal.client.resolve(first.receipt.run_id).resolved
    assert (ended(other.run(CLEAR)), other.now["fields"]["owner"]) == ("verified", None)


def test_after_a_decline_the_parts_ask_too_in_this_turn_and_the_next(own_stack):
    deal, asked = Deal(own_stack), []

    def declining(amounts, **request):
        run = deal.client.start("deals", {"tenant": deal.id, **request})

        def next_question():
            question = deal.client.question(run)
            return question if question and question.id not in [q.id for q in asked] else None

        for _ in amounts:
            asked.append(eventually(next_question))
            deal.client.decline(run, asked[-1].id)
        return deal.client.wait(run)

    whole, part, rest = (call("refund", dollars=n) for n in (180, 100, 80))
    with deal.says(whole, part, say("It was declined."), rest):
        declining([80], after=declining([180, 100]).run_id)

    assert [question.arguments["dollars"] for question in asked] == [180, 100, 80]
    assert deal.now["sends"] == 0
