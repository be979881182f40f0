"""The ledger in DynamoDB and the one in memory pass the same tests."""

import datetime as dt

import pytest

from surestep import Verdict, aws_clients
from surestep.aws.ledger import DynamoLedger
from surestep.core.records import PlannedStep, Reading, Report, RunRecord, Send, Usage
from surestep.core.terms import After, Answer, Choice
from surestep.engine.memory import MemoryLedger

NOW = dt.datetime(2030, 3, 1, tzinfo=dt.UTC)
SEND = Send(tool="credit", signature="s", arguments='{"cents": 1.5}', key=2)


class Resending:
    """As when the SDK sends each update again, because its reply was lost."""

    def __init__(self, table):
        self.table = table

    def update_item(self, **update):
        self.table.update_item(**update)
        return self.table.update_item(**update)

    def __getattr__(self, name):
        return getattr(self.table, name)


@pytest.fixture(params=["memory", "dynamodb", "dynamodb, every update twice"])
def ledger(request):
    if request.param == "memory":
        return MemoryLedger()
    executor = request.getfixturevalue("stack").function("executor", "trip")
    table = aws_clients.table(executor.environment["SURESTEP_LEDGER"])
    return DynamoLedger(table if request.param == "dynamodb" else Resending(table))


def record(run_id, execution="first"):
    plan = (PlannedStep(identity="Credit:1", label="é", writes=("credit",), visible_within=0),)
    return RunRecord(
        run_id=run_id,
        workflow="ledger_test",
        model="",
        execution=execution,
        started=NOW,
        request_digest="",
        plan=plan,
        open_workflow="ledger_test",
    )


def test_the_first_to_open_a_run_keeps_it_and_the_first_choice_stands(ledger, run_id):
    assert ledger.find_run(run_id) is None
    assert ledger.open_run(record(run_id)) == record(run_id)
    assert ledger.open_run(record(run_id, "second")) == record(run_id)

    ledger.choose(run_id, Choice.ROLLBACK, "stopped", 1)
    ledger.choose(run_id, Choice.COMMIT, "all match")
    ledger.close(run_id, "failed")

    run = ledger.find_run(run_id)
    assert (run.decision, run.reason, run.failed_step) == (Choice.ROLLBACK, "stopped", 1)
    assert run.open_workflow is None


def test_each_send_is_announced_by_one_caller_and_none_after_the_seal(ledger, run_id):
    which = (run_id, 1, 1)
    ledger.begin(which, NOW)

    announced = [ledger.announce(which, number, SEND) for number in (1, 1, 2)]
    ledger.answer(which, 1, Answer.SUCCESS)
    sealed = ledger.seal(which, "Sandbox.Timedout")

    assert announced == [True, False, True]
    assert sealed.sends == (SEND.model_copy(update={"answer": Answer.SUCCESS}), SEND)
    assert not ledger.announce(which, 3, SEND)
    ledger.answer(which, 2, Answer.FAILED)
    again = ledger.seal(which)
    assert (again.task_error, again.sends[1].answer) == ("Sandbox.Timedout", Answer.FAILED)
    assert ledger.begin(which, NOW + dt.timedelta(1)) == again


def test_a_refusal_that_comes_after_the_seal_leaves_its_send_in_doubt(ledger, run_id):
    which = (run_id, 1, 1)
    for number in (1, 2):
        ledger.announce(which, number, SEND)

    ledger.answer(which, 1, Answer.REFUSED)
    ledger.seal(which)
    ledger.answer(which, 2, Answer.REFUSED)

    assert [send.answer for send in ledger.seal(which).sends] == [Answer.REFUSED, Answer.NONE]


def test_an_undo_is_announced_once_and_not_after_its_seal(ledger, run_id):
    which = (run_id, 1, 1)

    assert [ledger.announce_undo(which, 1), ledger.announce_undo(which, 1)] == [True, False]
    assert ledger.seal_undo(which, 1) == [Answer.NONE]
    ledger.answer_undo(which, 1, Answer.SUCCESS)
    assert ledger.seal_undo(which, 2) == [Answer.SUCCESS, Answer.NOT_RUN]
    assert not ledger.announce_undo(which, 2)
    assert ledger.seal_undo((run_id, 1, 2), 1) == [Answer.NOT_RUN]


def test_reports_and_readings_add_up_in_order(ledger, run_id):
    report = Report(stop="end_turn", usage=Usage(input_tokens=70), tools=("credit",))
    readings = [
        Reading(after=After.ATTEMPT, attempt=n, verdict=Verdict.matches({"n": n}), tries=1, at=NOW)
        for n in (1, 2)
    ]
    # Two invocations that report the same thing have both been paid for.
    for which in ((run_id, 10, 1), (run_id, 2, 1), (run_id, 2, 1)):
        ledger.begin(which, NOW)
        ledger.add_report(which, report)
    for reading in readings:
        ledger.add_reading(run_id, 2, reading)

    assert [(a.step, a.usage.tokens) for a in ledger.attempts(run_id)] == [(2, 140), (10, 70)]
    assert [a.reports for a in ledger.attempts(run_id, 10)] == [(report,)]
    assert ledger.tokens(run_id) == 210
    assert ledger.steps(run_id) == {2: ledger.step(run_id, 2)}
    assert (list(ledger.step(run_id, 2).readings), ledger.step(run_id, 1).readings) == (
        readings,
        (),
    )
