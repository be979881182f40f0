"""The generic chaos campaign on steps and effects, in this process."""

import pytest

from lab.here import ADDRESS, CANCEL, DELETE, PICKING, REFUND, SHIPPED, TAKE, Here, Shop
from support import fault
from surestep_cli.lab.chaos.any_workflow import AnyCampaign
from surestep_cli.lab.chaos.campaign import run_campaign, run_trial, summarize

ROLLBACK = fault("last_read_fails", 1, "always")
SOUND = {
    "steps": lambda: Shop().refunds(),
    "planned": lambda: Shop().planned(PICKING, ADDRESS | {"skipped": True}, SHIPPED, TAKE, DELETE),
    "agent": lambda: Shop().agent(ADDRESS, TAKE, REFUND, may_answer=True),
}


def chaos(experiment, runs):
    campaign = AnyCampaign(experiment)
    at_first = campaign.check_first()
    return summarize(run_campaign(experiment, campaign, runs, 0, lambda: None), at_first)


def trial(experiment, *faults):
    request = experiment.request | {"faults": list(faults)}
    return run_trial(experiment, AnyCampaign(experiment), request)


@pytest.mark.ci
@pytest.mark.parametrize("sees", ["tables", "snapshot", "nothing"])
@pytest.mark.parametrize("case", SOUND)
def test_a_sound_workflow_has_no_violation(case, sees):
    summary = chaos(Here(*SOUND[case](), sees), runs=30)

    assert (summary["violations"], summary["passed"], summary["recovery_rate"]) == ([], True, 1)
    assert summary["verified"]
    assert summary["failed"]


def test_each_run_finds_a_change_with_no_undo_put_back():
    summary = chaos(Here(*Shop().planned(ADDRESS, CANCEL)), runs=8)

    assert (summary["violations"], summary["passed"]) == ([], True)
    assert summary["verified"]
    assert summary["needs_attention"]


@pytest.mark.parametrize("address", ["1 Old Road", None])
@pytest.mark.parametrize("make", [Shop.moves, lambda shop: shop.agent(ADDRESS)])
def test_an_undo_that_wipes_the_old_address_fails_whatever_is_drawn(make, address):
    summary = chaos(Here(*make(Shop("wiping undo", address=address))), runs=1)

    assert not summary["passed"]
    assert "undo" in summary["violations"][0]["what"][0]


def test_a_refusal_that_is_answered_is_counted_apart_and_is_no_violation():
    experiment = Here(*Shop().agent(ADDRESS, TAKE, may_answer=True), "snapshot")

    summary = summarize([trial(experiment, fault("look_error", 2, "always"))])

    assert (summary["answered"], summary["verified"], summary["violations"]) == (1, 0, [])


def test_only_a_snapshot_shows_that_a_wrong_amount_was_verified():
    wrong = {"kind": "wrong_value", "step": 1, "times": 1, "field": "order.amount", "value": 21}
    blind, seeing = (Here(*Shop("more unchecked").refunds(), s) for s in ("nothing", "snapshot"))

    assert trial(blind, wrong).violations == []
    assert "no --snapshot" in AnyCampaign(blind).graded_by
    assert trial(seeing, wrong).violations[0] == "false success"


def test_a_snapshot_shows_a_record_that_the_read_back_cannot_find():
    shop, workflow, request = Shop().refunds()
    experiment = Here(shop, workflow, request, "snapshot")
    campaign, run = AnyCampaign(experiment), experiment.run

    def with_a_stray_copy(request):
        shop["refunds"][f"stray {len(shop['refunds'])}"] = {"order_id": "A1", "amount": 20}
        return run(request)

    experiment.run = with_a_stray_copy
    trials = [run_trial(experiment, campaign, request | {"faults": f}) for f in ([], [ROLLBACK])]

    assert [one.violations[0] for one in trials] == ["duplicate", "orphan"]


@pytest.mark.parametrize(
    ("broken", "said"), [("idle undo", "did not work"), ("unconditional put", "a late write")]
)
def test_a_rollback_that_does_not_hold_is_a_violation(broken, said):
    assert said in trial(Here(*Shop(broken).refunds()), ROLLBACK).violations[-1]
