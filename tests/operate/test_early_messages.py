"""A queued message that continues a run which has not begun, or not ended.

The queue is FIFO, and its redrive policy allows each message one delivery.
"""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from operate.bank import UNTOUCHED, UPGRADED
from support import eventually
from surestep.aws import intake
from surestep.ledger.dynamodb import ledger_in
from surestep_cdk.bounds import MAX_HISTORY_EVENTS
from surestep_cli.testing import call
from vpc_secrets_queues.tills import dead_letters, drained, send

pytestmark = pytest.mark.ci


@pytest.fixture(autouse=True)
def _each_turn_makes_the_call_that_it_names(bank):
    def script(talk):
        newest = talk.request["messages"][-1]["content"]
        if named := re.search(r'{"call".*?}', " ".join(part.get("text", "") for part in newest)):
            arguments = json.loads(named[0])
            return call(arguments.pop("call"), **arguments)
        return None

    with bank.script(script):
        yield


@pytest.fixture
def say(bank, run_id):
    """Sends the test's turn with this number, and gives its run's id once it is off the queue."""
    sent = []

    def send_turn(number, request, after=None):
        sent.append(number)
        in_turn = {"MessageGroupId": run_id, "MessageDeduplicationId": f"{run_id}-{len(sent)}"}
        earlier = {"after": f"{run_id}-{after}"} if after else {}
        send(bank, request | earlier, f"{run_id}-{number}", to="Teller", **in_turn)
        drained(bank, "Teller")
        return f"{run_id}-{number}"

    return send_turn


def having_waited(bank, looks, **how_long):
    """Within a `with` block, each kept message has waited so long. `looks` gets what it decided."""

    def age(function, event, proceed):
        if function.kind != "waiter":
            return proceed()
        started = (datetime.now(UTC) - timedelta(**how_long)).isoformat()
        answer, _ = function.invoke(event | {"started": started})
        looks.append((event["execution"].rpartition(":")[2], answer["wait"]))
        return {"wait": min(answer["wait"], 1)}

    return bank.intercept(age)


def receipt_of(account, run_id):
    eventually(lambda: ledger_in(account.stack.ledger_table("teller")).find_run(run_id))
    return account.client.wait(run_id, timeout=120, approver=lambda _: True)


def test_a_turn_that_arrives_before_the_one_it_follows_waits_for_it(bank, account, say):
    second = say(2, account.message("set_tier", tier="silver"), after=1)
    first = say(1, account.message("set_tier", tier="gold"))

    receipts = [receipt_of(account, one) for one in (first, second)]

    assert [(r.status, r.after) for r in receipts] == [("verified", ""), ("verified", first)]
    assert account.now == UNTOUCHED | {"tier": "silver", "writes": 2}
    assert dead_letters(bank, "Teller") == {}


def test_two_turns_wait_for_days_behind_an_approval(bank, account, say):
    looks = []
    with having_waited(bank, looks, days=3):
        first = say(1, account.message("set_tier", tier="gold"))
        account.asked(account.client.find(first))
        second = say(2, account.message("set_tier", tier="silver"), after=1)
        third = say(3, account.message("set_tier", tier="bronze"), after=2)
        eventually(lambda: {second, third} <= dict(looks).keys())
        assert ({wait for _, wait in looks}, account.now) == ({600}, UNTOUCHED)

        statuses = [receipt_of(account, one).status for one in (first, second, third)]

    assert statuses == ["verified"] * 3
    assert account.now == UNTOUCHED | {"tier": "bronze", "writes": 3}
    assert dead_letters(bank, "Teller") == {}


def test_an_early_turn_that_is_sent_twice_makes_one_run_and_another_request_is_set_aside(
    bank, account, say
):
    looks, turns = [], [account.message("set_tier", tier=tier) for tier in ("silver", "bronze")]
    with having_waited(bank, looks, seconds=0):
        second, *_ = [say(2, turn, after=1) for turn in (turns[0], *turns)]
        receipt_of(account, say(1, account.message("set_tier", tier="gold")))
        assert receipt_of(account, second).status == "verified"
        eventually(lambda: [wait for _, wait in looks].count(0) == 3)

    # Either request may get the id.
    ((body, attributes),) = dead_letters(bank, "Teller").items()
    assert "another request" in attributes["surestep_reason"]
    assert (account.now["writes"], account.now["tier"] in body) == (2, False)


@pytest.mark.parametrize(
    ("after", "waited", "reason"),
    [
        ("typo", {"minutes": 61}, "no such run, an hour after"),
        (1, {"days": 15}, "did not end within 14 days"),
        (2, {"seconds": 0}, "no such run"),
    ],
    ids=["no such run", "a run that never ends", "itself"],
)
def test_a_turn_that_waits_in_vain_is_set_aside_with_the_reason(
    bank, account, say, after, waited, reason
):
    first, request = say(1, account.message("set_tier", tier="gold")), {"message": "And then?"}
    account.asked(account.client.find(first))

    with having_waited(bank, [], **waited):
        second = say(2, request, after)
        ((body, attributes),) = eventually(lambda: dead_letters(bank, "Teller")).items()

    assert (json.loads(body)["message"], attributes["run_id"]) == ("And then?", second)
    assert reason in attributes["surestep_reason"]
    assert (receipt_of(account, first).status, account.now) == ("verified", UPGRADED)
    assert bank.receipt(second) is None


def test_the_longest_wait_fits_an_executions_history():
    early, waited, looks = intake.TooEarly("b", "a", has_begun=True), timedelta(), 0
    while waited < intake.LONGEST_WAIT - timedelta(minutes=1):
        waited += timedelta(seconds=intake.next_pause(early, "", datetime.now(UTC) - waited))
        looks += 1

    assert looks * (5 + 2 + 2) < MAX_HISTORY_EVENTS  # A task, a choice and a wait.
