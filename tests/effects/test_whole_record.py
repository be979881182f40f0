"""All that `on` gives counts, not only the fields that `expect` names. An error is no record."""

import itertools
from decimal import Decimal

import pytest
from pydantic import BaseModel

from core.shop import Shop, credit_step, run
from effects.ways import make, make_all
from surestep import CodeStep, Refused, Reply, Verdict, effect

NOTION = {"code": "service_unavailable", "status": 503}
ERRORS = [
    NOTION,
    {"object": "error", "status": 429, "code": "rate_limited", "message": "Slow down."},
    {"error": {"message": "Try again.", "type": "api_error"}},
    {"errors": [{"message": "Timeout."}], "data": None},
    {"ok": False, "error": "ratelimited"},
    {"error": "unavailable", "service": "crm", "deal_id": "D1"},
    {"message": "Rate exceeded"},
    {"id": "server_error", "message": "Unexpected error."},
    {"message": "You are being rate limited.", "retry_after": 5, "global": False},
    {"status": "error", "toolUseId": "read", "content": [{"text": "No connection."}]},
    Reply.failed("The CRM is down."),
]


class Crm:
    """`does` has what each write really does to the deal. After those, a write works."""

    def __init__(self, *does, deal=None, **declared):
        self.deal = deal or {"notes": "old", "stage": "won", "owner": "al", "charges": []}
        self.does, self.sent, self.errors = list(does), 0, iter(())

        def deal():
            return next(self.errors, None) or self.deal

        @effect(on=deal, expect=lambda fields: fields, **{"visible_within": 0} | declared)
        def update(fields: dict) -> Reply:
            """Update the deal."""
            self.sent += 1
            self.does.pop(0)(self, fields) if self.does else self.deal.update(fields)
            return Reply.success("Saved.")

        @update.undo
        def _(fields, before):
            self.deal.update({name: before.get(name) for name in fields})

        self.update = update


def only_charges(crm, fields):
    crm.deal["charges"] = [*crm.deal["charges"], 500]


def also_sets(**more):
    return lambda crm, fields: crm.deal.update(fields | more)


def replaces_the_deal(crm, fields):
    crm.deal = {"owner": "al", **fields}


def is_lost(crm, fields):
    pass


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_tool_that_charges_and_saves_nothing_is_sent_once(way, idempotent):
    crm = Crm(*[only_charges] * 3, idempotent=idempotent)

    outcome = make(way, crm.update, fields={"seat": "12A"})

    assert (outcome.needs_a_person(), crm.deal["charges"]) == (True, [500])
    assert "charges" in outcome.text


def test_the_record_of_such_a_call_stays_blocked(way):
    crm = Crm(*[only_charges] * 3)

    for _ in range(2):
        assert not make(way, crm.update, fields={"seat": "12A"}).succeeded

    assert crm.deal["charges"] == [500]


def test_a_lost_write_is_sent_again_if_nothing_has_moved(way):
    crm = Crm(is_lost)

    assert make(way, crm.update, fields={"notes": "new"}).succeeded
    assert (crm.deal["notes"], crm.sent) == ("new", 2)


def test_a_tool_that_charges_and_then_refuses_is_sent_once(way):
    def charges_and_refuses(crm, fields):
        only_charges(crm, fields)
        raise Refused("That seat is taken.")

    crm = Crm(*[charges_and_refuses] * 3)

    first, _ = (make(way, crm.update, fields={"seat": "12A"}) for _ in range(2))

    assert (first.needs_a_person(), crm.deal["charges"]) == (True, [500])


def test_a_final_refusal_is_believed_although_another_field_has_moved(workflow_way):
    def is_declined(crm, fields):
        crm.deal["failed_payments"] = 1
        raise Refused("The card was declined.", final=True)

    crm = Crm(is_declined)

    assert make(workflow_way, crm.update, fields={"notes": "new"}).receipt.status == "failed"
    assert (crm.deal["notes"], crm.sent) == ("old", 1)


@pytest.mark.parametrize(
    "wipes", [*(also_sets(stage=blank) for blank in (None, "", " ", [], {})), replaces_the_deal]
)
def test_a_write_that_blanks_another_field_is_a_mismatch_that_keeps_its_value(way, wipes):
    crm = Crm(wipes)

    outcome = make(way, crm.update, fields={"notes": "new"})

    assert (outcome.needs_a_person(), crm.sent, crm.deal["notes"]) == (True, 1, "new")
    assert "not named in expect: stage" in outcome.text
    assert "won" in outcome.text


@pytest.mark.parametrize("left", [{"stage": None, "amount": 5}, {"amount": 5}])
def test_a_blanked_field_is_noticed_inside_a_dict(workflow_way, left):
    deal = {"notes": "old", "properties": {"stage": "won", "amount": 4}}
    crm = Crm(also_sets(properties=left), deal=deal)

    receipt = make(workflow_way, crm.update, fields={"notes": "new"}).receipt

    assert receipt.status == "needs_attention"
    assert receipt.left_behind[0].change.model_dump()["others"] == {
        "properties.stage": {"before": "won", "found": None},
        "properties.amount": {"before": 4, "found": 5},
    }


@pytest.mark.parametrize("wiped", ["field_0", "field_1999"])
def test_a_blanked_field_is_noticed_in_a_very_wide_record(wiped):
    deal = {"notes": "old"} | {f"field_{n}": n for n in range(2_000)}
    crm = Crm(also_sets(**{wiped: None}), deal=deal)

    assert make("planned", crm.update, fields={"notes": "new"}).needs_a_person()


def test_a_new_field_is_no_alarm_in_a_very_wide_record():
    deal = {"notes": "old"} | {f"field_{n}": n for n in range(2_000)}
    crm = Crm(also_sets(edited_by="bot"), deal=deal)

    assert make("planned", crm.update, fields={"notes": "new"}).succeeded


def test_other_changes_are_verified_and_the_receipt_keeps_them(workflow_way):
    crm = Crm(also_sets(stage="lost", total=0, paid=False))
    crm.deal |= {"total": Decimal("9.50"), "paid": True}

    receipt = make(workflow_way, crm.update, fields={"notes": "new"}).receipt

    assert receipt.status == "verified"
    assert receipt.steps[0].change.model_dump()["others"] == {
        "stage": {"before": "won", "found": "lost"},
        "total": {"before": 9.5, "found": 0},
        "paid": {"before": True, "found": False},
    }


def test_a_field_that_is_cleared_after_the_match_is_no_alarm_and_is_undone(workflow_way):
    crm = Crm()
    calls = [(crm.update, {"fields": one}) for one in ({"notes": "new"}, {"stage": None})]
    assert make_all(workflow_way, calls).succeeded

    def clears_the_owner_and_refuses(crm, fields):
        crm.deal["owner"] = None
        raise Refused("No.", final=True)

    crm = Crm(also_sets(), clears_the_owner_and_refuses)
    calls = [(crm.update, {"fields": one}) for one in ({"notes": "new"}, {"stage": "lost"})]

    assert (make_all(workflow_way, calls).receipt.status, crm.deal["notes"]) == ("failed", "old")


@pytest.mark.parametrize("error", ERRORS, ids=str)
def test_an_error_body_does_not_pass_for_a_record_whose_field_was_cleared(way, error):
    def is_lost_and_reads_fail(crm, fields):
        crm.errors = itertools.repeat(error)

    crm = Crm(is_lost_and_reads_fail, deal={"owner": "al"})

    outcome = make(way, crm.update, fields={"owner": None})

    assert (outcome.needs_a_person(), crm.sent, crm.deal) == (True, 1, {"owner": "al"})
    assert "could not be read back" in outcome.text


@pytest.mark.parametrize("error", ERRORS, ids=str)
def test_an_error_body_before_the_write_is_read_again(way, error):
    crm = Crm()
    crm.errors = iter([error])

    assert make(way, crm.update, fields={"owner": None}).succeeded
    assert crm.deal["owner"] is None


def test_an_error_body_is_not_taken_for_a_wrong_status(way):
    def works_and_one_read_fails(crm, fields):
        crm.deal.update(fields)
        crm.errors = iter([NOTION] * 2)

    crm = Crm(works_and_one_read_fails, deal={"status": "open"})

    assert make(way, crm.update, fields={"status": "closed"}).succeeded


@pytest.mark.parametrize(
    ("deal", "fields"),
    [
        ({"status": "error"}, {"status": "queued"}),
        ({"status": "queued", "message": "Soon."}, {"status": "error", "message": "Disk full."}),
        ({"id": 7, "status": "failed", "error": "Card declined."}, {"refund_id": "re_1"}),
        ({"id": 7, "status": 404, "path": "/old"}, {"status": 301}),
        ({"id": 7, "error": "Card declined.", "owner": "al"}, {"owner": None}),
    ],
    ids=str,
)
def test_a_record_may_describe_a_failure_of_its_own(way, deal, fields):
    crm = Crm(is_lost, deal=dict(deal))

    assert make(way, crm.update, fields=fields).succeeded
    assert crm.deal == deal | fields


def nested(depth, wrap=lambda inner: {"in": inner}):
    value = "core"
    for _ in range(depth):
        value = wrap(value)
    return value


class Node(BaseModel):
    inner: object


@pytest.mark.parametrize("deep", [nested(250), nested(250, lambda v: [v]), Node(inner=nested(150))])
def test_a_record_with_a_deeply_nested_field_is_verified(way, deep):
    crm = Crm(is_lost, deal={"notes": "old", "tree": deep})

    assert make(way, crm.update, fields={"notes": "new"}).succeeded
    assert crm.deal["notes"] == "new"


def test_a_record_that_is_too_deep_to_keep_gives_a_receipt_and_is_not_changed(workflow_way):
    crm = Crm(deal={"notes": "old", "tree": nested(5_000)})

    assert make(workflow_way, crm.update, fields={"notes": "new"}).receipt.status == "failed"
    assert crm.sent == 0


@pytest.mark.parametrize(("depth", "status"), [(180, "verified"), (250, "failed")])
def test_a_steps_deeply_nested_evidence_gives_a_receipt(depth, status):
    shop = Shop()

    def read_back(self, ctx):
        found = shop.check(ctx, self.cents)
        return Verdict.matches({"tree": nested(depth)}) if found.is_live else found

    receipt = run(credit_step(shop, CodeStep, read_back=read_back, visible_within=0))

    assert (receipt.status, shop.settle()) == (status, [500] if status == "verified" else [])
