"""What the functions log for CloudWatch, against the receipt and against the template."""

import json
import re

import pytest

from infra.templates import flat
from support import ROOT, ended, fault, trip

ZERO = dict.fromkeys(["Verified", "Answered", "Failed", "Rejected", "NeedsAttention"], 0)
ZERO |= dict.fromkeys(["SilentFailuresCaught", "Retries", "Refusals"], 0)
RUNS = {
    "verified": (
        trip(fault("silent_drop"), fault("search_huge", bytes=60_000), legs=1),
        {"Verified": 1, "SilentFailuresCaught": 1, "Retries": 1},
    ),
    # The agent is stopped, so there is no claim of success to catch.
    "failed": (trip(fault("model_loop", times="always"), legs=1), {"Failed": 1, "Retries": 2}),
    "rejected": (trip(legs=0), {"Rejected": 1}),
    "needs_attention": (
        trip(fault("read_error", times="always"), legs=1),
        {"NeedsAttention": 1, "Unresolved": 1},
    ),
}


def records(stack, since):
    """The log lines in CloudWatch's embedded metric format."""
    lines = stack.logs()[since:].splitlines()
    return [json.loads(line) for line in lines if line.startswith('{"_aws"')]


def metrics_in(record):
    """Each as (namespace, name, dimensions), with its value."""
    (directive,) = record["_aws"]["CloudWatchMetrics"]
    (names,) = directive["Dimensions"]
    dimensions = tuple(part for name in names for part in (name, record[name]))
    return {
        (directive["Namespace"], metric["Name"], dimensions): sum(record[metric["Name"]])
        for metric in directive["Metrics"]
    }


@pytest.fixture(scope="module")
def runs(stack):
    made = {}
    for status, (request, _) in RUNS.items():
        since = len(stack.logs())
        outcome = stack.run("trip", request)
        assert ended(outcome) == status
        (record,) = records(stack, since)
        made[status] = outcome.receipt, metrics_in(record)
    return made


def monitors(stack, kind):
    resources = stack.templates["Surestep"]["Resources"].values()
    return [r["Properties"] for r in resources if r["Type"] == f"AWS::CloudWatch::{kind}"]


@pytest.mark.parametrize("status", RUNS)
def test_a_run_counts_once_and_as_its_receipt_says(runs, status):
    receipt, metrics = runs[status]
    assert {name: value for (_, name, _), value in metrics.items()} == ZERO | RUNS[status][1] | {
        "BlockedCalls": receipt.usage.blocked_calls,
        "Tokens": receipt.usage.input_tokens + receipt.usage.output_tokens,
        "OffloadedBytes": receipt.usage.offloaded_bytes,
    }


def test_each_metric_moves_in_some_run(runs):
    moved = {key for _, metrics in runs.values() for key, value in metrics.items() if value}
    still = {name for _, name, _ in runs["needs_attention"][1].keys() - moved}
    assert still == {"Answered", "Refusals"}  # A trip has no chat and no effects.


def test_the_dashboard_draws_exactly_the_metrics_that_are_emitted(stack, runs):
    (dashboard,) = monitors(stack, "Dashboard")
    drawn = {
        (namespace, name, tuple(dimensions))
        for widget in json.loads(flat(dashboard["DashboardBody"]))["widgets"]
        if widget["properties"]["title"].startswith("trip:")
        for namespace, name, *dimensions, _ in widget["properties"].get("metrics", [])
    }
    assert drawn == runs["needs_attention"][1].keys()


def test_every_alarm_watches_a_metric_that_is_emitted_and_has_a_runbook(stack, runs):
    runbook, watched = (ROOT / "docs/operate.md").read_text(), {}
    for alarm in monitors(stack, "Alarm"):
        _, workflow, name = alarm["AlarmName"].split("-")
        assert f"### {name}\n" in runbook
        parts = [part["MetricStat"]["Metric"] for part in alarm.get("Metrics", [])[1:]]
        for metric in parts or [alarm] if workflow == "trip" else []:
            (dimension,) = metric["Dimensions"]
            on = (dimension["Name"], re.sub("[0-9A-F]{8}", "", flat(dimension["Value"])))
            watched.setdefault(name, set()).add((metric["Namespace"], metric["MetricName"], on))

    emitted = {key[1]: key for key in runs["needs_attention"][1]}
    assert watched == {
        "NeedsAttention": {emitted["Unresolved"]},
        "HighFailureRate": {emitted["Failed"]},
        "RecorderFailing": {("AWS/Lambda", "Errors", ("FunctionName", "<TripRecorder>"))},
        "ReconcilerFailing": {("AWS/Lambda", "Errors", ("FunctionName", "<TripReconciler>"))},
    }


def test_silence_does_not_clear_needs_attention_and_a_few_runs_make_no_failure_rate(stack):
    alarms = {alarm["AlarmName"]: alarm for alarm in monitors(stack, "Alarm")}
    attention = alarms["Surestep-trip-NeedsAttention"]
    rate, *parts = alarms["Surestep-trip-HighFailureRate"]["Metrics"]

    assert (attention["TreatMissingData"], attention["Statistic"]) == ("ignore", "Maximum")
    assert rate["Expression"] == "IF(runs >= 5, failed / runs, 0)"
    assert {part["Id"]: part["MetricStat"]["Stat"] for part in parts} == {
        "failed": "Sum",
        "runs": "SampleCount",
    }
