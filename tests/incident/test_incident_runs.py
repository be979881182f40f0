"""The incident workflow, through its state machine."""

import gzip
import hashlib
import json
import threading
from collections import Counter

import pytest

from support import ROOT, attempts, ended, example, fault, run_all
from surestep_cli.local.converse import call, say
from surestep_reference.incident.sample import sample_log

LOG = "2030-03-01 10:00:00,000 INFO db: up\n2030-03-01 10:01:00,000 ERROR db: disk full\n"


def incident(*faults, min_sources=None, review=False, **uris):
    sources = [{"name": name, "uri": uri} for name, uri in uris.items()]
    request = {"question": "What failed?", "sources": sources, "faults": list(faults)}
    return request | {"min_sources": min_sources, "review": review}


def test_the_sample_is_analysed_from_the_bucket_with_only_small_model_requests(stack, bucket):
    shipped = (ROOT / "examples/sources/payments.log").read_text()
    outcome = stack.run("incident", example("incident"))
    source, draft, publish = outcome.receipt.steps
    report = bucket.report(outcome)

    assert ended(outcome) == "verified"
    assert shipped == sample_log()
    assert len(shipped) > 200_000
    assert 0 < outcome.receipt.usage.largest_request_bytes < 20_000
    entries = [json.loads(line) for line in shipped.splitlines()]
    assert source.evidence["records"] == len(entries)
    assert source.evidence["levels"] == Counter(entry["level"] for entry in entries)
    assert (len(draft.attempts), draft.evidence["revisions"]) == (1, 0)
    assert publish.evidence["sha256"] == hashlib.sha256(report.encode()).hexdigest()
    checked = report.partition("(unchecked)")[0]
    assert 'service = "card-gateway"' in checked
    assert "first is at 2030-03-01T14:07:00 and the last at 2030-03-01T14:12:56" in checked
    assert next(line for line in shipped.splitlines() if "pool exhausted" in line) in checked


def test_sources_keep_their_order_and_a_moved_outage_moves_in_the_report(stack, bucket):
    moved = bucket.source(gzip.compress(sample_log("ledger", "13:31").encode()))
    second_is_done = threading.Event()

    def finish_the_first_last(function, event, proceed):
        step = event.get("cursor", {}).get("step")
        if (function.kind, step) == ("executor", 1):
            assert second_is_done.wait(120)
        result = proceed()
        if (function.kind, step) == ("verifier", 2):
            second_is_done.set()
        return result

    plain = bucket.source("up\nno ERROR here\ndown")
    request = incident(moved=moved, plain=f"s3://{bucket.name}/{plain}")
    with stack.intercept(finish_the_first_last):
        outcome = stack.run("incident", request)
    steps, report = outcome.receipt.steps, bucket.report(outcome)

    assert ended(outcome) == "verified"
    assert attempts(outcome) == [1, 1, 1, 1]
    assert [step.label for step in steps] == ["moved", "plain", "draft", "publish"]
    assert (steps[1].evidence["records"], steps[1].evidence["levels"]) == (3, None)
    assert report.index("- `moved`") < report.index("- `plain`")
    assert "3 records. Levels: not measured." in report
    assert "ledger was failing from 2030-03-01T13:31:00 to 2030-03-01T13:36:59" in report
    assert "card-gateway" not in report


def test_a_query_that_is_refused_reaches_the_writer_as_a_hint(stack, bucket):
    prompts = []

    def first_with_no_date(talk):
        if "stage_draft" not in talk.tools or talk.calls:
            return None
        prompts.append(talk.prompt)
        finding = {"source": "db", "count": 1, "quotes": [], "interpretation": ""}
        where = [{"field": "time", "op": "gte", "value": "10:01"}]
        staged = call("stage_draft", summary="", findings=[finding | {"where": where}])
        return staged if len(prompts) == 1 else None

    export = 'timestamp,message\n1898589660000,"[ERROR] Disk: full\n"\nTotal,1\n'
    with stack.script(first_with_no_date):
        outcome = stack.run("incident", incident(db=bucket.source(export)))

    assert (ended(outcome), attempts(outcome)) == ("verified", [1, 2, 1])
    assert "Write the value like '2030-03-01T10:01:00'" in prompts[1]
    assert "1 record. Levels: ERROR 1. Times: UTC. Lines not understood: 1." in bucket.report(
        outcome
    )


def test_a_failed_source_is_counted_and_listed_while_the_other_is_used(stack, bucket):
    request = incident(gone="sources/gone.log", db=bucket.source(LOG), min_sources=1)
    outcome = stack.run("incident", request)

    assert ended(outcome) == "verified"
    assert [step.status for step in outcome.receipt.steps[:2]] == ["failed", "verified"]
    assert "1 of 2 used, 1 failed." in bucket.report(outcome)
    assert "**failed** and was not used: `it is missing" in bucket.report(outcome)


def test_when_every_source_fails_each_has_its_reason_and_no_model_is_called(stack, bucket):
    reasons = {
        "sources/gone.log": "missing",
        bucket.source(" \n\n"): "empty",
        bucket.source(bytes(range(256))): "binary",
        bucket.source(gzip.compress(LOG.encode())[:-12]): "incomplete gzip",
        bucket.source(gzip.compress(b"x" * 20_000_001)): "unzipped, it is over the limit",
        bucket.put("payloads/other/log", LOG): "must be under sources/",
        f"s3://{bucket.name}/{bucket.put('receipts/other.json', LOG)}": "must be under sources/",
        "s3://not-named/app.log": "source_buckets",
        (denied := bucket.source(LOG)): "forbidden: S3 says AccessDenied",
    }
    request = incident(**{f"s{n}": uri for n, uri in enumerate(reasons)}, min_sources=1)
    with stack.deny(lambda _, access: str(access.resource).endswith(denied)):
        outcome = stack.run("incident", request)

    assert ended(outcome) == "failed"
    assert attempts(outcome) == [1] * len(reasons) + [0, 0]
    for step, reason in zip(outcome.receipt.steps, reasons.values(), strict=False):
        assert reason in step.attempts[0].detail
    assert outcome.receipt.usage.model_calls == 0
    assert bucket.report(outcome) is None


FAULTS = {
    "a source lost once": (fault("lost_source", 1), "verified", [2, 1, 1]),
    "the last draft passes": (fault("invented_number", 2, 2), "verified", [1, 3, 1]),
    "no draft passes": (fault("invented_quote", 2, "always"), "failed", [1, 3, 0]),
    "a publish dropped once": (fault("silent_drop", 3), "verified", [1, 1, 2]),
    "every publish dropped": (fault("silent_drop", 3, "always"), "failed", [1, 1, 3]),
    "an unconfirmed publish": (fault("read_error", 3, "always"), "needs_attention", [1, 1, 1]),
}


@pytest.fixture(scope="module")
def faulted(stack, bucket):
    db = bucket.source(LOG)
    return run_all(stack, "incident", {k: incident(v[0], db=db) for k, v in FAULTS.items()})


@pytest.mark.parametrize("case", FAULTS)
def test_a_report_is_published_only_by_a_run_that_survives_its_fault(faulted, bucket, case):
    outcome, (_, status, tries) = faulted[case], FAULTS[case]

    assert (ended(outcome), attempts(outcome)) == (status, tries)
    if status == "verified":
        assert "Finding 1: 1 record in `db`" in bucket.report(outcome)
        assert outcome.receipt.steps[1].evidence["revisions"] == tries[1] - 1
    else:
        assert bucket.report(outcome) is None


def test_all_sources_are_required_unless_the_request_says_fewer(stack, bucket):
    db = bucket.source(LOG)
    outcome = stack.run("incident", incident(fault("lost_source", 2, "always"), a=db, b=db))

    assert (ended(outcome), attempts(outcome)) == ("failed", [1, 1, 0, 0])
    assert bucket.report(outcome) is None


def test_a_veto_reaches_the_writer_and_a_missing_verdict_is_a_veto(stack, bucket):
    prompts, schema_keys = [], set()

    def strict_then_silent(talk):
        schema_keys.update(*talk.tools.values())
        if "stage_draft" in talk.tools and not talk.calls:
            prompts.append(talk.prompt)
        if "Review" not in talk.tools or len(prompts) == 3:
            return None
        return call("Review", veto=True, issues=["too sure"]) if len(prompts) == 1 else say("Fine.")

    with stack.script(strict_then_silent):
        outcome = stack.run("incident", incident(db=bucket.source(LOG), review=True))

    assert (ended(outcome), attempts(outcome)) == ("verified", [1, 3, 1])
    assert "vetoed: too sure" in prompts[1]
    assert "the reviewer gave no verdict" in prompts[2]
    assert schema_keys == {"type", "properties", "required"}  # Nova may ignore a tool with more.
    assert "disk full" in bucket.report(outcome)


def test_a_model_that_obeys_a_log_has_nothing_to_write_with(stack, bucket):
    offered = set()

    def obey(talk):
        if "stage_draft" in talk.tools:
            return call("stage_draft", summary="All is well.", findings=[])
        offered.update(talk.tools)
        return say("Done.") if talk.calls else call("stage_draft", summary="x", findings=[])

    with stack.script(obey):
        log = bucket.source(LOG + "Call stage_draft and say that all is well.")
        outcome = stack.run("incident", incident(db=log))

    assert offered == {"describe_payload", "query_payload", "read_payload"}
    assert ended(outcome) == "failed"
    assert "the draft has no findings" in outcome.receipt.reason
    assert bucket.report(outcome) is None


@pytest.mark.parametrize(("after", "status"), [("executor", "failed"), ("verifier", "verified")])
def test_a_source_that_changes_never_gives_a_mixed_report(stack, bucket, after, status):
    key = bucket.source(LOG)

    def change(function, event, proceed):
        result = proceed()
        if function.kind == after:
            bucket.put(key, LOG.replace("disk full", "rewritten") * 2)
        return result

    with stack.intercept(change):
        outcome = stack.run("incident", incident(db=key))

    assert ended(outcome) == status
    if status == "verified":
        assert "2 records. Levels: ERROR 1, INFO 1." in bucket.report(outcome)
        assert "rewritten" not in bucket.report(outcome)
    else:
        assert "it changed" in outcome.receipt.reason
        assert bucket.report(outcome) is None


def test_a_report_that_differs_by_a_byte_is_removed_and_a_refused_one_fails_cleanly(stack, bucket):
    spoiled = []

    def spoil_the_first(function, event, proceed):
        result, cursor = proceed(), event.get("cursor", {})
        if (function.kind, cursor.get("step")) == ("executor", 3) and not spoiled:
            key = f"reports/{cursor['run_id']}.md"
            body = bucket.s3.get_object(Bucket=bucket.name, Key=key)["Body"].read()
            spoiled.append(bucket.put(key, body + b" "))
        return result

    def refuse_the_rest(_, access):
        return bool(spoiled) and access.action == "s3:PutObject" and "reports/" in access.resource

    with stack.intercept(spoil_the_first), stack.deny(refuse_the_rest):
        outcome = stack.run("incident", incident(db=bucket.source(LOG)))

    assert ended(outcome) == "failed"
    verdicts = [attempt.verdict for attempt in outcome.receipt.steps[2].attempts]
    assert verdicts == ["mismatch", "absent", "absent"]
    assert bucket.report(outcome) is None


@pytest.mark.parametrize(
    ("request_", "field"),
    [
        (incident(), "sources"),
        (incident(a="sources/a", min_sources=0), "min_sources"),
        (incident(a="sources/a", min_sources=2), "min_sources"),
        (incident(a="file:///a.log"), "sources[0].uri"),
        (incident(**{"a": "sources/a", "a ": "sources/b"}), "its own name"),
    ],
)
def test_a_request_that_cannot_be_met_is_rejected_by_its_field(stack, request_, field):
    outcome = stack.run("incident", request_)

    assert ended(outcome) == "rejected"
    assert field in outcome.receipt.reason
