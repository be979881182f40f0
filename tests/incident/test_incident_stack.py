"""What the deployment lets the incident's roles touch."""

import pytest

from support import ended
from surestep_cli.local.iam import Access
from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project


@pytest.mark.parametrize(
    ("action", "key", "roles"),
    [
        ("GetObject", "sources/a.log", {"executor", "verifier"}),
        ("PutObject", "sources/a.log", set()),
        ("GetObject", "receipts/a.json", {"recorder", "verifier", "reconciler"}),
        ("PutObject", "receipts/a.json", {"recorder"}),
        ("PutObject", "payloads/a/b", {"executor"}),
        ("PutObject", "reports/a.md", {"executor"}),
        ("DeleteObject", "reports/a.md", {"undoer"}),
    ],
)
def test_only_these_roles_reach_each_part_of_the_bucket(stack, bucket, action, key, roles):
    access = Access(f"s3:{action}", f"arn:aws:s3:::{bucket.name}/{key}")
    functions = [function for function in stack.functions if function.workflow == "incident"]

    assert {f.kind for f in functions if stack.authorize(f, access)} == roles


def test_the_sample_is_deployed_without_pruning_the_sources_beside_it(stack):
    resources = [r for template in stack.templates.values() for r in template["Resources"].values()]
    (copy,) = (r["Properties"] for r in resources if r["Type"] == "Custom::CDKBucketDeployment")

    assert (copy["DestinationBucketKeyPrefix"], copy["Prune"]) == ("sources/", False)


@pytest.mark.ci
def test_a_bucket_named_at_deploy_time_is_read_and_a_plain_deployment_has_no_sample():
    context = {"stage": "named", "source_buckets": "team-logs", "chaos": False}
    uris = ["s3://team-logs/db/app.log", "sources/payments.log"]
    sources = [{"name": uri, "uri": uri} for uri in uris]
    with LocalStack(Project(), context=context, waits={"settle_seconds": 0}) as stack:
        stack.client("s3").create_bucket(Bucket="team-logs")
        stack.client("s3").put_object(Bucket="team-logs", Key="db/app.log", Body="ERROR:db:full")
        outcome = stack.run("incident", {"question": "Why?", "sources": sources, "min_sources": 1})
    named, sample, *_ = outcome.receipt.steps

    assert ended(outcome) == "verified"
    assert named.evidence["levels"] == {"ERROR": 1}
    assert "missing" in sample.attempts[0].detail
