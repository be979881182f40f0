"""The runs and batches in 2/ open whole and can be carried on. The samples are never edited."""

import json

import pytest

from batch.batches import Batch
from stored.samples import AL, Storage, calls, offline_club
from support import eventually, on_task
from surestep import Client
from surestep_cli.app import app
from surestep_cli.testing import call, say

ENDED = {
    "planned-verified": "verified",
    "planned-retried": "verified",
    "planned-rolled-back": "failed",
    "planned-needs-attention": "needs_attention",
    "planned-rejected": "rejected",
    "planned-approved": "verified",
    "desk-verified": "verified",
    "desk-rolled-back": "failed",
    "desk-needs-attention": "needs_attention",
    "desk-declined": "failed",
}
RENAME = {"steps": ["rename"]}


@pytest.fixture(scope="session")
def club():
    with offline_club() as running:
        for workflow in running.workflows:
            running.warm(workflow)
        yield running


@pytest.fixture
def storage(club):
    return Storage(club)


@pytest.fixture
def client(club):
    return Client.of(club)


def part_like(stored, now):
    """`now`, without the fields that a later format has added."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return {name: part_like(stored[name], now[name]) for name in stored if name in now}
    if isinstance(stored, list) and isinstance(now, list) and len(stored) == len(now):
        return list(map(part_like, stored, now))
    return now


def assert_whole(stored, opened):
    assert part_like(stored, opened.model_dump(mode="json")) == stored


def workflow_of(run_id):
    return run_id.partition("-")[0]


@pytest.mark.parametrize(("run_id", "status"), ENDED.items())
def test_an_ended_run_is_listed_and_shown_and_its_receipt_opens_whole(
    storage, client, run_id, status, tmp_path, monkeypatch, capsys
):
    storage.restore(f"2/{run_id}.json")
    text = storage.text(f"receipts/{run_id}.json")
    (tmp_path / "receipt.json").write_text(text, encoding="utf-8")
    monkeypatch.chdir(tmp_path)

    assert [(run.run_id, run.status) for run in client.runs().runs] == [(run_id, status)]
    assert_whole(json.loads(text), client.wait(run_id))
    app(["show", "receipt.json"], standalone_mode=False)
    assert status in capsys.readouterr().out


@pytest.mark.parametrize("run_id", ENDED)
def test_the_ledger_gives_the_same_receipt_again(club, storage, client, run_id):
    """The run is put back to just before its last task, which is then done by today's code."""
    event, key = storage.restore(f"2/{run_id}.json")["last_event"], f"receipts/{run_id}.json"
    stored = json.loads(storage.text(key))
    storage.s3.delete_object(Bucket=storage.bucket, Key=key)
    storage.table("Ledger").update_item(
        Key={"pk": f"run#{run_id}", "sk": "run"},
        AttributeUpdates={"open_workflow": {"Value": workflow_of(run_id)}},
    )

    club.invoke(club.function("recorder", workflow_of(run_id)), event)

    del stored["finished"]
    assert_whole(stored, client.wait(run_id))


def close(club, client, run_id):
    """Have the reconciler find the run, whose execution is no more."""
    club.invoke(club.function("reconciler", workflow_of(run_id)), {"detail": {}})
    eventually(lambda: client.runs().runs[0].status != "running")
    return client.wait(run_id)


@pytest.mark.parametrize(
    ("run_id", "written"),
    [
        ("planned-open-prepared", {}),
        ("planned-open-sent", {"tier": "gold", "points": 7}),
        ("planned-open-crashed", {"tier": "gold"}),
        ("planned-open-undoing", {}),
        ("desk-open-sent", {"tier": "gold", "points": 7}),
    ],
)
def test_an_open_run_is_closed_and_its_writes_are_undone(club, storage, client, run_id, written):
    storage.restore(f"2/{run_id}.json")
    assert storage.al == AL | written

    receipt = close(club, client, run_id)

    assert (receipt.status, list(receipt.left_behind), storage.al) == ("failed", [], AL)
    assert {note["status"]["S"] for note in storage.items("NotesTable")} <= {"cancelled"}


def test_an_open_run_whose_write_has_no_undo_names_it(club, storage, client):
    storage.restore("2/planned-open-without-undo.json")

    receipt = close(club, client, "planned-open-without-undo")

    assert (receipt.status, storage.al) == ("needs_attention", AL | {"name": "Bo"})
    assert [(left.step, left.label) for left in receipt.left_behind] == [(1, "rename")]


def test_an_open_runs_undo_spares_what_somebody_has_written_since(club, storage, client):
    storage.restore("2/planned-open-sent.json")
    storage.table("MembersTable").put_item(Item=storage.al | {"tier": "silver"})

    receipt = close(club, client, "planned-open-sent")

    assert (receipt.status, storage.al) == ("needs_attention", AL | {"tier": "silver"})
    assert [left.label for left in receipt.left_behind] == ["set_tier"]


@pytest.mark.parametrize("run_id", ["planned-needs-attention", "desk-needs-attention"])
def test_a_hold_blocks_its_record_until_the_run_is_resolved(club, storage, client, run_id):
    storage.restore(f"2/{run_id}.json")
    assert [left.label for left in client.resolve(run_id).left_behind] == ["rename"]
    storage.table("MembersTable").put_item(Item=AL)

    assert (club.run("planned", RENAME).receipt.status, storage.al) == ("failed", AL)
    assert client.resolve(run_id).resolved

    receipt = club.run("planned", RENAME).receipt
    assert (receipt.status, storage.al) == ("verified", AL | {"name": "Bo"})


def test_a_resolution_opens_whole_and_its_record_is_free(club, storage, client):
    storage.restore("2/planned-resolved.json")
    (key,) = [key for key in storage.objects() if key != "receipts/planned-resolved.json"]

    assert_whole(json.loads(storage.text(key)), client.resolve("planned-resolved", note="Later."))
    assert [run.run_id for run in client.runs(status="resolved").runs] == ["planned-resolved"]
    receipt = club.run("planned", {"steps": ["set_tier"]}).receipt
    assert (receipt.status, storage.al["tier"]) == ("verified", "gold")


def test_a_conversation_is_continued(club, storage):
    storage.restore("2/desk-verified.json")
    heard = []

    def script(talk):
        heard.append(talk)
        return (
            say("Done.") if talk.calls_to("rename") else call("rename", member_id="al", name="Bo")
        )

    with club.script(script):
        receipt = club.run("desk", {"message": "Call me Bo.", "after": "desk-verified"}).receipt

    assert heard[0].prompt == calls(("set_tier", {"tier": "gold"}), ("spend", {"points": 3}))
    assert [(made.name, made.failed) for made in heard[0].calls] == [
        ("set_tier", False),
        ("spend", False),
    ]
    assert (receipt.status, [step.label for step in receipt.steps]) == ("verified", ["rename"])
    assert storage.al == AL | {"tier": "gold", "points": 7, "name": "Bo"}


def stored_in(sample, name):
    """The attribute of this name in the one ledger item of the sample that holds it as JSON."""
    texts = [item[name]["S"] for item in sample["tables"]["Ledger"] if name in item]
    (found,) = [json.loads(text) for text in texts if text.startswith("{")]
    return found


@pytest.mark.parametrize("run_id", ["planned-waiting", "desk-waiting"])
def test_a_waiting_question_is_answered_and_its_run_goes_on(club, storage, client, run_id):
    """An execution cannot be restored, so a new one starts at the step where that one was."""
    sample = storage.restore(f"2/{run_id}.json")

    with club.intercept(on_task("validate", run_id, lambda *_: sample["cursor"])):
        club.start(workflow_of(run_id), sample["request"], run_id)
        question = eventually(lambda: client.question(run_id))
        assert_whole(stored_in(sample, "question"), question)
        client.approve(run_id, question)
        receipt = client.wait(run_id)

    assert (receipt.status, storage.al) == ("verified", AL | {"tier": "gold", "locker": "B2"})
    assert [len(step.attempts) for step in receipt.steps] == [1, 1]
    assert [(one.question, one.ruling.outcome) for one in receipt.questions] == [
        (question, "approved")
    ]


def test_an_answer_stands(storage, client):
    sample = storage.restore("2/planned-approved.json")

    again = client.approve("planned-approved", stored_in(sample, "question")["id"], note="Later.")

    assert again.repeated
    assert_whole(stored_in(sample, "answer"), again)


@pytest.mark.parametrize("summary_only", [True, False])
def test_a_batch_is_summarised_and_repeats_nothing(club, storage, summary_only):
    requests = storage.restore("2/batch.json")["requests"]
    summary = json.loads(storage.text("batches/may/summary.json"))
    results = storage.text(summary.pop("results").removeprefix(f"s3://{storage.bucket}/"))
    del summary["execution"]
    batch = Batch(club, "may", requests, "planned")

    statuses = batch.run(summary_only=summary_only)

    assert statuses == ["verified", "failed", "rejected", "rejected"]
    assert storage.al == AL | {"points": 7}
    assert_whole(summary, batch.summary)
    for stored, row in zip(results.splitlines(), batch.rows(batch.summary), strict=True):
        assert_whole(json.loads(stored), row)
