"""Writes that wait for a person, through the state machine."""

import json

import pytest

from engine.routes_taken import routes_taken, routes_with_a_person
from operate.bank import UNTOUCHED, UPGRADED, Account
from support import ended, eventually, on_task, replaced
from surestep.core.questions import Ruling
from surestep.core.terms import Choice
from surestep.ledger.dynamodb import ledger_in
from surestep.problems import NotAnswerable
from surestep_cli.local.functions import FunctionError

pytestmark = pytest.mark.ci


def outcomes(receipt):
    return [asked.ruling and asked.ruling.outcome for asked in receipt.questions]


def crash(event, proceed):
    raise FunctionError("Runtime.ExitError", "It crashed.")


@pytest.fixture
def announcements(bank):
    """Gives what has come to a subscriber of the topic of questions."""
    sqs, sns = bank.client("sqs"), bank.client("sns")
    url = sqs.create_queue(QueueName="questions")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])["Attributes"]
    topic = bank.outputs["QuestionTopicArn"]
    made = sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn["QueueArn"])
    yield lambda: sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", [])
    sns.unsubscribe(SubscriptionArn=made["SubscriptionArn"])
    sqs.delete_queue(QueueUrl=url)


def test_a_run_waits_with_nothing_running_and_writes_once_when_approved_twice(
    bank, account, announcements, background
):
    client = account.client
    run, question = account.waiting("teller", account.message("set_tier", tier="gold"))
    (heard,) = eventually(announcements)
    calls = []

    with (
        bank.intercept(lambda function, _, proceed: calls.append(function.kind) or proceed()),
        bank.script(lambda talk: calls.append("model")),
    ):
        eventually(lambda: not background.under_way())
        assert (calls, account.now) == ([], UNTOUCHED)
        first, second = client.approve(run, question, note="Known."), client.approve(run, question)
        receipt = client.wait(run)
    assert {"model", "executor"} <= set(calls)

    assert (receipt.status, account.now) == ("verified", UPGRADED)
    assert (question.before, question.expected) == ({"tier": "basic"}, {"tier": "gold"})
    assert (first.repeated, second.repeated, second.at) == (False, True, first.at)
    (asked,) = receipt.questions
    who = bank.client("sts").get_caller_identity()["Arn"]
    assert (asked.question, asked.ruling.by, asked.ruling.note) == (question, who, "Known.")
    assert (client.approve(run.run_id, question.id).repeated, account.now) == (True, UPGRADED)
    assert json.loads(json.loads(heard["Body"])["Message"]) == {
        "workflow": "teller",
        "question": question.id,
        **question.model_dump(mode="json", include={"run_id", "step", "expires"}),
    }
    assert account.id not in heard["Body"]


def test_a_declined_write_is_not_sent_and_no_approval_changes_that(account):
    run, question = account.waiting()

    account.client.decline(run, question)

    with pytest.raises(NotAnswerable, match=r"was declined by arn:.*and that stands"):
        account.client.approve(run, question)
    receipt = account.client.wait(run)
    assert (receipt.status, outcomes(receipt), account.now) == ("failed", ["declined"], UNTOUCHED)


def test_a_question_expires_and_cannot_be_approved_then(bank, account, run_id):
    recorder = bank.function("recorder", "planned")
    with replaced(bank, recorder, run_id, SURESTEP_APPROVAL_SECONDS="2"):
        outcome = bank.follow("planned", bank.start("planned", account.plan("set_tier"), run_id))

    with pytest.raises(NotAnswerable, match="has expired"):
        account.client.approve(run_id, outcome.receipt.questions[0].question)
    assert (ended(outcome), outcomes(outcome.receipt)) == ("failed", ["expired"])
    assert account.now == UNTOUCHED


def test_an_approval_of_a_record_that_has_changed_sends_nothing_and_asks_again(account):
    run, first = account.waiting()
    account.edit(tier="frozen")

    account.client.approve(run, first)

    second = account.asked(run)
    assert (second.before, account.now) == ({"tier": "frozen"}, UNTOUCHED | {"tier": "frozen"})
    with pytest.raises(NotAnswerable, match=f"replaced.*waiting on question {second.id}"):
        account.client.approve(run, first)
    account.client.approve(run, second)
    assert (account.client.wait(run).status, account.now) == ("verified", UPGRADED)


def test_neither_another_questions_id_nor_the_token_approves_a_write(bank, account):
    other = Account(bank)
    (run, own), (others_run, others) = account.waiting(), other.waiting()

    with pytest.raises(NotAnswerable, match=f"no question.*waiting on question {own.id}"):
        account.client.approve(run, others)
    # The same without the client's checks: the answer is stored, and the run is woken.
    questions = account.client._approvals(run).questions
    yes = Ruling(outcome="approved", at=own.asked)
    questions.give_answer(own.model_copy(update={"id": others.id}), yes)
    (token,) = questions.tokens(own)
    bank.client("stepfunctions").send_task_success(taskToken=token, output=yes.model_dump_json())

    eventually(lambda: len(questions.tokens(own)) == 2)
    assert (account.client.question(run), other.client.question(others_run)) == (own, others)
    for one, question in ((run, own), (others_run, others)):
        account.client.decline(one, question)
        assert outcomes(account.client.wait(one)) == ["declined"]
    assert (account.now, other.now) == (UNTOUCHED, UNTOUCHED)


def test_a_run_that_is_stopped_while_it_waits_cannot_be_approved(bank, account):
    run, question = account.waiting()
    client, arn = account.client, bank.execution_arn("planned", run.run_id)

    bank.client("stepfunctions").stop_execution(executionArn=arn)

    with pytest.raises(NotAnswerable, match="the run has stopped"):
        client.approve(run, question)
    receipt = client.wait(run)
    with pytest.raises(NotAnswerable, match="the run has stopped"):
        client.approve(run, question)
    assert (receipt.status, outcomes(receipt), account.now) == ("failed", [None], UNTOUCHED)
    eventually(lambda: run.run_id not in [one.run_id for one in client.runs(status="waiting").runs])


def test_approving_again_wakes_a_run_whose_approver_was_cut_off(account):
    run, question = account.waiting()
    yes = Ruling(outcome="approved", at=question.asked, by="first")
    account.client._approvals(run).questions.give_answer(question, yes)

    answered = account.client.approve(run, question)

    assert (answered.by, answered.repeated) == ("first", True)
    assert (account.client.wait(run, timeout=60).status, account.now) == ("verified", UPGRADED)


def test_an_approval_just_before_the_wait_is_acted_on_and_is_no_error(bank, account, run_id):
    errors = []

    def race(event, proceed):
        account.client.approve(run_id, account.client.question(run_id))
        try:
            return proceed()
        except FunctionError as error:
            errors.append(error)
            raise

    with bank.intercept(on_task("wait_for_answer", run_id, race)):
        run = account.client.start("planned", account.plan("set_tier"), run_id)
        receipt = account.client.wait(run, timeout=60)

    assert (receipt.status, account.now, errors) == ("verified", UPGRADED, [])


def test_every_way_of_asking_waits_and_together_they_take_every_route(bank):
    taken = set()

    def run(workflow, request, answer, run_id=None):
        account, seen = Account(bank), []

        def approver(question):
            seen.append((question.by_agent, account.now))
            return answer

        receipt = bank.run(workflow, request(account), run_id, approver).receipt
        taken.update(routes_taken(bank, workflow, receipt.run_id))
        return receipt.status, seen, account.now

    def renaming(account):
        return account.message("rename", holder="Bo")

    def planning(step):
        return lambda account: account.plan(step)

    by_agent, by_code = [(True, UNTOUCHED)], [(False, UNTOUCHED)]
    renamed = UNTOUCHED | {"holder": "Bo", "writes": 1}
    assert run("teller", renaming, True) == ("verified", by_agent, renamed)
    assert run("teller", renaming, False) == ("failed", by_agent, UNTOUCHED)
    assert run("planned", planning("asking_step"), True) == ("verified", by_agent, UPGRADED)
    assert run("planned", planning("asking_step"), False) == ("failed", by_agent, UNTOUCHED)
    assert run("planned", planning("step"), True) == ("verified", by_code, UPGRADED)

    def overruled(event, proceed):
        ledger_in(bank.ledger_table("planned")).choose("overruled", Choice.ROLLBACK, "closing")
        return proceed()

    for run_id, act in (("ask-fails", crash), ("overruled", overruled)):
        with bank.intercept(on_task("ask", run_id, act)):
            assert run("planned", planning("set_tier"), True, run_id) == ("failed", [], UNTOUCHED)
    assert routes_with_a_person() - taken == set()


def test_a_question_that_cannot_be_announced_is_refused(bank, account):
    with bank.deny(lambda _, access: access.action == "sns:Publish"):
        receipt = account.client.wait(account.client.start("planned", account.plan("set_tier")))

    assert (receipt.status, outcomes(receipt), account.now) == ("failed", ["unasked"], UNTOUCHED)
