import re

from infra.templates import grants


def held(holder):
    return [grant[1:] for grant in grants("default") if grant[0].startswith(holder)]


def test_a_batch_can_write_neither_a_receipt_nor_a_run():
    reads = ("dynamodb:BatchGetItem", "dynamodb:GetItem", "dynamodb:Query")
    for action, resource, condition in held("TripBatch"):
        if action.startswith("s3:") and action not in ("s3:GetObject", "s3:ListBucket"):
            assert resource.endswith("/batches/*")
        if action.startswith("dynamodb:") and action not in reads:
            assert condition == {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["batch#*"]}}
    assert "states:StartExecution" in {action for action, *_ in held("TripBatchItems")}
    assert "states:StartExecution" not in {action for action, *_ in held("TripBatchPages")}


def test_the_map_reads_only_pages_and_may_stop_its_labelled_children_but_no_run():
    (read,) = (on for action, on, _ in held("TripBatchMachine") if action == "s3:GetObject")
    stopped = [on for action, on, _ in held("TripBatch") if action == "states:StopExecution"]

    assert read.endswith("/batches/*")
    assert sorted(re.sub(r".*:execution:<TripBatchMachine\w+>", "", on) for on in stopped) == [
        "/Items:*",
        ":*",
    ]
