"""Questions at the command line."""

import io
import json
import re
import subprocess
from contextlib import nullcontext
from pathlib import Path

import pytest

from operate.bank import UNTOUCHED, UPGRADED
from support import SURESTEP

pytestmark = pytest.mark.ci


def test_approve_shows_all_of_the_change_as_text_and_only_a_typed_yes_sends_it(
    account, command, types
):
    tier = "[red]gold\x1b[2K\nApprove it? " + "long " * 300 + "end"
    run, question = account.waiting(request=account.plan("set_tier", tier=tier))
    approve = f"surestep approve {run.run_id} --stack Bank"

    code, said = command(approve)
    assert (code, f"--question {question.id}" in said) == (2, True)

    types("\n")
    code, said = command(approve)
    assert (code, account.client.question(run), account.now) == (1, question, UNTOUCHED)
    assert json.dumps(tier) in said
    assert ("\x1b" in said, said.count("\nApprove it?")) == (False, 1)

    types("y\n")
    assert command(approve)[0] == 0
    assert account.client.wait(run).status == "verified"
    assert account.now == UPGRADED | {"tier": tier}
    assert command(approve) == (2, f"The run {run.run_id} is not waiting for an answer.")


def test_a_waiting_run_is_listed_with_the_question_that_decline_takes(account, command):
    run, _ = account.waiting()
    listed = json.loads(command("surestep runs --stack Bank --status waiting --json")[1])["runs"]
    (own,) = (one for one in listed if one["run_id"] == run.run_id)
    rest = f"{run.run_id} --question {own['question']} --stack Bank"

    code, said = command(f"surestep decline {rest} --note 'Not known.' --json")

    assert (code, own["workflow"], own["status"]) == (0, "planned", "waiting")
    assert json.loads(said).items() >= {"run_id": run.run_id, "step": 1}.items()
    code, said = command(f"surestep approve {rest}")
    assert (code, "was declined by" in said) == (2, True)
    assert account.client.wait(run).questions[0].ruling.note == "Not known."
    assert account.now == UNTOUCHED


def test_run_on_a_stack_says_how_to_answer_and_ends_once_somebody_has(account, command, tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps(account.plan("set_tier")))
    line = [*SURESTEP, "run", "planned", "plan.json", "--stack", "Bank"]

    with subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as cli:
        try:
            told = next(said for said in cli.stdout if "surestep approve" in said)
            assert account.now == UNTOUCHED
            assert command(told)[0] == 0
            assert (cli.wait(100), account.now) == (0, UPGRADED)
        finally:
            cli.kill()


@pytest.mark.parametrize(
    ("typed", "code", "outcome", "then"),
    [
        ("yes\n", 0, "approved", UPGRADED),
        ("\x04", 1, "declined", UNTOUCHED),
        (None, 1, "unasked", UNTOUCHED),
    ],
)
def test_an_offline_run_asks_at_the_terminal_and_refuses_the_write_if_there_is_none(
    bank, account, command, types, monkeypatch, typed, code, outcome, then
):
    monkeypatch.setattr("surestep_cli.commands.run.offline_stack", lambda _: nullcontext(bank))
    Path("plan.json").write_text(json.dumps(account.plan("set_tier")))
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))  # A yes down a pipe is nobody's.
    if typed:
        types(typed)

    ended, said = command("surestep run planned plan.json --id asked-" + account.id)

    (asked,) = bank.receipt(f"asked-{account.id}").questions
    assert (ended, asked.ruling.outcome, account.now) == (code, outcome, then)
    assert re.search(r'before +"basic"\n +expected +"gold"', said)
