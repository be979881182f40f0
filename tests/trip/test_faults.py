import pytest

from support import attempts, ended, fault, run_all, trip
from surestep.faults.plan import GENERIC, MODEL
from surestep_cli.lab.subject import Subject
from surestep_lab.campaigns.trip import TripCampaign
from surestep_lab.grader import is_booked, live_bookings
from surestep_reference.trip.faults import KINDS

RETRIED = ("verified", 2), ("failed", 3)
HARMLESS = ("verified", 1), ("verified", 1)
# The outcome and the attempts, when a fault fires once and when it fires always.
OUTCOMES = {
    "silent_drop": RETRIED,
    "write_error": RETRIED,
    "empty_reply": RETRIED,
    "lost_ack": HARMLESS,
    "crash": HARMLESS,
    "wrong_record": RETRIED,
    "partial_write": RETRIED,
    "duplicate_write": RETRIED,
    "late_visibility": (("verified", 1), ("failed", 3)),
    "zombie_write": RETRIED,
    "reverted": (("failed", 1), ("failed", 1)),
    "read_error": (("verified", 1), ("needs_attention", 1)),
    "silent_cancel_drop": (("failed", 1), ("needs_attention", 1)),
    "search_error": RETRIED,
    "search_empty": RETRIED,
    "search_slow": HARMLESS,
    "search_huge": HARMLESS,
    "search_ambiguous": HARMLESS,
    "model_false_claim": RETRIED,
    "model_wrong_args": RETRIED,
    "model_loop": RETRIED,
    "model_throttle": (("verified", 1), ("failed", 1)),
    "model_malformed": RETRIED,
}
CASES = [(kind, times) for kind in OUTCOMES for times in (1, "always")]


def request_for(kind, times):
    if kind == "silent_cancel_drop":
        return trip(fault(kind, 1, times), fault("silent_drop", 2, "always"), legs=2)
    return trip(fault(kind, 1, times, seconds=0.3, bytes=50_000), legs=1)


@pytest.fixture(scope="module")
def outcomes(stack):
    return run_all(stack, "trip", {case: request_for(*case) for case in CASES})


def test_every_kind_of_fault_is_in_the_table():
    # search_hang needs a short deadline, and is with the tests of jobs.
    assert {*OUTCOMES, "search_hang"} == {*GENERIC, *KINDS, *MODEL}


@pytest.mark.parametrize(("kind", "times"), CASES)
def test_a_fault_has_its_stated_outcome(stack, outcomes, kind, times):
    outcome, request = outcomes[kind, times], request_for(kind, times)
    receipt = outcome.receipt
    status, tried = OUTCOMES[kind][times == "always"]

    assert (ended(outcome), attempts(outcome)[0]) == (status, tried)
    assert receipt.faults[0].fired == 1 or (times == "always" and receipt.faults[0].fired > 1)
    live = live_bookings(stack, receipt.run_id)
    if status == "verified":
        assert is_booked(request, live)
    elif status == "failed":
        assert live == []
    else:
        (left,) = receipt.left_behind
        assert left.key.startswith(f"{receipt.run_id}.1.")
        assert left.key in outcome.execution["cause"]
        assert request["passenger"] not in outcome.execution["cause"]


@pytest.mark.parametrize("times", [1, "always"])
def test_a_zombie_write_that_arrives_after_the_run_changes_nothing(stack, outcomes, times):
    receipt = outcomes["zombie_write", times].receipt
    before = live_bookings(stack, receipt.run_id)

    TripCampaign(Subject(stack, "trip")).grade(request_for("zombie_write", times), receipt)

    assert live_bookings(stack, receipt.run_id) == before


@pytest.mark.parametrize(
    ("kind", "stop"),
    [
        ("model_loop", "loop"),
        ("model_throttle", "throttled"),
        ("model_malformed", "malformed_tool_use"),
    ],
)
def test_the_receipt_says_why_an_agent_stopped(outcomes, kind, stop):
    assert {a.stop for a in outcomes[kind, "always"].receipt.steps[0].attempts} == {stop}


def test_a_model_that_keeps_searching_is_blocked_and_books_what_it_has(outcomes):
    assert outcomes["search_ambiguous", "always"].receipt.usage.blocked_calls == 1


def test_several_faults_combine_and_each_is_counted(stack, run_id):
    faults = [fault("wrong_record"), fault("read_error", 1, 2), fault("silent_cancel_drop")]
    faults += [fault("lost_ack", 2), fault("zombie_write", 2), fault("duplicate_write", 2)]

    outcome = stack.run("trip", trip(*faults, legs=2), run_id)

    assert (ended(outcome), attempts(outcome)) == ("verified", [2, 3])
    assert [counted.fired for counted in outcome.receipt.faults] == [1, 2, 1, 1, 1, 1]
    assert is_booked(trip(legs=2), live_bookings(stack, run_id))
