"""Messages go through the offline queue, the real handler, the state machine and a table."""

import json
from contextlib import contextmanager

import pytest

from manual import example
from surestep import aws_clients
from surestep_cli.local.functions import FunctionError
from vpc_secrets_queues.tills import dead_letters, drained, executions, row, send

pytestmark = pytest.mark.ci


def show_again(till, records, to="Till"):
    """In place of waiting for the visibility timeout."""
    for record in records:
        till.client("sqs").change_message_visibility(
            QueueUrl=till.outputs[f"{to}IntakeQueueUrl"],
            ReceiptHandle=record["receiptHandle"],
            VisibilityTimeout=0,
        )


def record(body, run_id, group=None):
    return {
        "messageId": f"id-{run_id}",
        "body": json.dumps(body),
        "attributes": {"MessageGroupId": group},
        "messageAttributes": {"run_id": {"dataType": "String", "stringValue": run_id}},
        "eventSourceARN": f"arn:aws:sqs:us-east-1:123456789012:q{'.fifo' if group else ''}",
    }


@contextmanager
def first_start_fails(till):
    refused = []

    def once(function, access):
        if access.action == "states:StartExecution" and function.kind == "starter" and not refused:
            refused.append(access)
            return True
        return False

    with till.deny(once):
        yield


def test_a_message_delivered_three_times_makes_one_run_and_one_effect(till, run_id):
    """The second delivery comes while the run is going, and the third after it has closed."""
    deliveries, before = [], executions(till)

    def lose_two_answers(function, event, proceed):
        answer = proceed()
        if function.kind != "starter":
            return answer
        (message,) = event["Records"]
        deliveries.append((message["messageId"], answer["batchItemFailures"]))
        if len(deliveries) == 3:
            return answer
        if len(deliveries) == 2:
            till.follow("till", f"sqs-{message['messageId']}")
        show_again(till, [message])
        raise FunctionError("Runtime.ExitError")

    with till.intercept(lose_two_answers):
        message_id = send(till, {"till_id": run_id, "cents": 250})
        drained(till)

    assert deliveries == [(message_id, [])] * 3
    assert set(executions(till)) - set(before) == {f"sqs-{message_id}"}
    assert till.receipt(f"sqs-{message_id}").status == "verified"
    assert row(till, run_id)["cents"] == 250
    assert dead_letters(till) == {}


def test_a_senders_id_makes_one_run_of_two_messages_and_refuses_another_request(till, run_id):
    other = json.dumps({"till_id": run_id, "cents": 7})
    send(till, {"till_id": run_id, "cents": 5}, run_id)
    send(till, f'{{"cents": 5.0,\n "till_id": "{run_id}"}}', run_id)
    drained(till)
    assert till.follow("till", run_id).receipt.status == "verified"
    send(till, other, run_id)
    drained(till)

    assert row(till, run_id)["cents"] == 5
    ((body, attributes),) = dead_letters(till).items()
    assert (body, attributes["run_id"]) == (other, run_id)
    assert "another request" in attributes["surestep_reason"]


def test_the_ledger_stops_a_second_run_once_step_functions_has_forgotten_the_name(till, run_id):
    sale = {"till_id": run_id}
    till.run("till", sale, run_id)
    ledger, old = aws_clients.table(till.outputs["TillLedger"]), f"old-{run_id}"
    item = ledger.get_item(Key={"pk": f"run#{run_id}", "sk": "run"})["Item"]
    ledger.put_item(Item=item | {"pk": f"run#{old}", "run_id": old})

    send(till, sale, old)
    drained(till)

    assert old not in executions(till)
    assert (row(till, run_id)["cents"], dead_letters(till)) == (100, {})


def test_bad_messages_are_set_aside_with_their_reasons_and_the_good_one_runs(till, run_id):
    bad = {
        "private-words, not JSON": "not JSON",
        '["private-words"]': "JSON object",
        '{"till_id": "private-words", "cents": NaN}': "not JSON",
        '{"till_id": "private-words", "cents": 1e999}': "JSON",
        '{"till_id": "\\ud800private-words"}': "not JSON",
        "[" * 50_000: "not JSON",
        json.dumps({"till_id": "private-words" * 10_000}): "over the limit",
        '{"till_id": "private-words", "cents": "many"}': "cents: Input should be",
        '{"till_id": "private-words", "private-words\\u0000": 1}': "unknown key",
        '{"till_id": "private-words", "cents": -1}': "own code raised ValueError",
        '{"surestep_close": "private-words"}': "surestep_close",
    }
    before, picture = executions(till), {"picture": {"DataType": "Binary", "BinaryValue": b"\xff"}}
    for body in bad:
        send(till, body, attributes=picture)
    send(till, '{"till_id": "a"}', "private-words with spaces")
    send(till, {"till_id": run_id}, run_id)
    drained(till)

    assert till.follow("till", run_id).receipt.status == "verified"
    assert set(executions(till)) - set(before) == {run_id}
    dead = dead_letters(till)
    assert "A run id is" in dead.pop('{"till_id": "a"}')["surestep_reason"]
    assert dead.keys() == bad.keys()
    for body, words in bad.items():
        assert words in dead[body]["surestep_reason"]
        assert dead[body]["picture"] == b"\xff"
    assert "private-words" not in till.logs()


def test_faults_are_a_bad_message_off_a_chaos_stack(till, run_id):
    starter = till.function("starter", "till").variant(SURESTEP_CHAOS="False")
    faults = [{"step": 1, "kind": "silent_drop"}]
    try:
        starter.invoke({"Records": [record({"till_id": run_id, "faults": faults}, run_id)]})
    finally:
        starter.close()

    (attributes,) = dead_letters(till).values()
    assert "chaos=true" in attributes["surestep_reason"]
    assert run_id not in executions(till)


def test_only_a_message_that_met_trouble_is_tried_again_and_it_is_not_set_aside(till, run_id):
    batch = [record({"till_id": run_id}, f"{run_id}-{n}") for n in (1, 2)]
    starter = till.function("starter", "till")

    with first_start_fails(till):
        answer = till.invoke(starter, {"Records": batch})
    assert answer == {"batchItemFailures": [{"itemIdentifier": f"id-{run_id}-1"}]}
    assert till.invoke(starter, {"Records": batch[:1]}) == {"batchItemFailures": []}

    for n in (1, 2):
        till.follow("till", f"{run_id}-{n}")
    assert (row(till, run_id)["cents"], dead_letters(till)) == (200, {})


def test_in_a_fifo_queue_trouble_holds_back_only_its_own_group(till, run_id):
    groups = {f"{run_id}-1": "a", f"{run_id}-2": "a", f"{run_id}-3": "b"}
    batch = [record({"till_id": run_id}, id, group) for id, group in groups.items()]

    with first_start_fails(till):
        answer = till.invoke(till.function("starter", "in_order"), {"Records": batch})

    failed = [failure["itemIdentifier"] for failure in answer["batchItemFailures"]]
    assert failed == [f"id-{run_id}-1", f"id-{run_id}-2"]
    assert groups.keys() & set(executions(till, "in_order")) == {f"{run_id}-3"}


def test_a_bad_message_does_not_hold_up_its_fifo_group(till, run_id):
    for n, body in enumerate(["{", {"till_id": run_id}]):
        in_turn = {"MessageGroupId": run_id, "MessageDeduplicationId": f"{run_id}-{n}"}
        send(till, body, f"{run_id}-{n}", to="InOrder", **in_turn)
    drained(till, "InOrder")

    assert till.follow("in_order", f"{run_id}-1").receipt.status == "verified"
    assert "Unpaid" in till.outputs["InOrderDeadLettersUrl"]  # The queue's own.
    assert list(dead_letters(till, "InOrder")) == ["{"]


def test_the_pages_sender_starts_a_run(till, run_id):
    exec(example("docs/starting-runs.md", "def send("), names := {})

    url = till.outputs["TillIntakeQueueUrl"]
    names["send"](till.client("sqs"), url, {"till_id": run_id}, run_id)
    drained(till)

    assert till.follow("till", run_id).receipt.status == "verified"
