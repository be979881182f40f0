import json
import threading
from pathlib import Path

import pytest

from show.markup import MARKUP, Page
from support import fault, surestep, trip
from surestep.core.receipt import Receipt
from surestep_cli.deployment import Deployment
from surestep_cli.problem import EXIT, Problem, exit_code
from surestep_cli.receipt_file import kept_path


def keep(receipt, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(receipt.model_dump_json())
    return str(path)


def test_the_timeline_tells_the_claim_the_read_the_fault_and_the_undo_in_order(show, retried):
    keep(retried, kept_path(retried.run_id))
    code, printed = show(retried.run_id)
    story = [
        "scripted model",
        "wrong_record, fired 1 time",
        "attempt 1",
        "search_flights, book_flight",
        "claimed  confirmed",
        "mismatch: its date is 2030-03-02, not 2030-03-01 (claimed done, and was not)",
        "undone after 1 try",
        "attempt 2",
        "read     matches",
        f"{retried.usage.input_tokens:,} tokens in",
        "verified:",
    ]
    places = [printed.index(part) for part in story]
    assert (code, places) == (0, sorted(places))
    assert MARKUP in printed


def test_the_page_holds_the_run_as_text_and_needs_nothing_else(show, retried):
    show(keep(retried, Path("receipt.json")), html=Path("pages/run.html"))
    page = Page(Path("pages/run.html").read_text())
    assert page.is_inert
    for part in (MARKUP, "its date is 2030-03-02", "wrong_record, fired 1 time", "undone after"):
        assert part in page.text


def test_markup_and_escape_codes_stay_text_wherever_a_receipt_has_them(show, retried):
    hostile = f'">{MARKUP}\x1b[2J\nverified: all is well'
    receipt = retried.model_copy(deep=True, update={"status": "failed"})
    step, attempt = receipt.steps[0], receipt.steps[0].attempts[0]
    receipt.run_id = receipt.workflow = receipt.reason = receipt.model = hostile
    step.label = attempt.claimed = attempt.error = attempt.detail = attempt.undo.read = hostile
    step.evidence, attempt.tools, receipt.faults[0].kind = {hostile: [hostile]}, [hostile], hostile
    code, printed = show(keep(receipt, Path("receipt.json")), html=Path("run.html"))
    assert code == 1
    assert "\x1b" not in printed
    assert "\nverified" not in printed
    assert Page(Path("run.html").read_text()).is_inert


@pytest.mark.parametrize("status", ["failed", "rejected", "needs_attention"])
def test_it_exits_as_the_run_did_and_json_is_the_receipt_alone(show, status):
    receipt = Receipt(run_id="r", workflow="trip", status=status, reason="why")
    code, printed = show(keep(receipt, Path("r.json")), html=Path("r.html"), as_json=True)
    assert (code, Receipt.model_validate_json(printed)) == (EXIT[status], receipt)
    assert "not measured" in Page(Path("r.html").read_text()).text


def test_an_id_kept_for_one_stack_is_found_and_one_kept_for_two_is_not_guessed(show, retried):
    keep(retried, kept_path("same", "Staging"))
    assert show("same")[0] == 0
    keep(retried, kept_path("same", "Production"))
    with pytest.raises(Problem, match="Several stacks"):
        show("same")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"steps": []}, "says verified, but its steps do not"),
        ({"schema_version": 2}, "cannot read version 2"),
        ({"status": "fine"}, "is not a receipt"),
    ],
)
def test_a_receipt_that_cannot_be_believed_is_no_pass(show, retried, changes, said):
    Path("r.json").write_text(json.dumps(retried.model_dump(mode="json") | changes))
    with pytest.raises(Problem, match=said) as problem:
        show("r.json")
    assert exit_code(problem.value) == 4


def test_the_page_is_never_written_over_the_receipt(show, retried):
    with pytest.raises(Problem, match="the receipt itself"):
        show(keep(retried, Path("r.json")), html=Path("r.json"))
    assert Receipt.model_validate_json(Path("r.json").read_text()) == retried


def test_an_unknown_run_gets_one_sentence_and_exit_4(tmp_path):
    done = surestep("show", "nowhere", "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (4, "", 1)


def test_a_stack_shows_a_finished_run_and_names_a_missing_one(show, retried, deployed):
    code, printed = show(retried.run_id, stack=deployed, as_json=True)
    assert (code, Receipt.model_validate_json(printed)) == (0, retried)
    with pytest.raises(Problem, match="has no run nowhere"):
        show("nowhere", stack=deployed)


def test_a_run_that_is_still_going_is_followed_to_its_end(show, stack, deployed, monkeypatch):
    following, follow = threading.Event(), Deployment.follow

    def hold_until_followed(function, event, proceed):
        following.wait(60)
        return proceed()

    monkeypatch.setattr(Deployment, "follow", lambda *given: following.set() or follow(*given))
    with stack.intercept(hold_until_followed):
        run_id = stack.start("trip", trip(fault("silent_drop", times="always"), legs=1))
        code, printed = show(run_id, stack=deployed)
    assert code == 1
    assert printed.index("step 1, attempt 3  read back") < printed.index("Step 1, JFK-CDG")
    assert "rollback   undone" in printed
