"""A backend with no key and no fence, and an effect that cannot be undone."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from core.shop import attempts as tries
from support import ROOT, attempts, ended, fault, on_task
from surestep.client.deployed_stack import new_run_id
from surestep_cli.testing import call, turns

REQUEST = json.loads((ROOT / "examples/tickets/examples/tickets.json").read_bytes())
FAULTS = {
    "none": [],
    "lost reply": [fault("lost_ack")],
    "crash": [fault("crash")],
    "drop": [fault("silent_drop")],
    "error": [fault("write_error")],
    "last step fails": [fault("write_error", 3)],
    "twice": [],
    "insists": [fault("lost_ack")],
}


def sent(tickets, run_id, kind):
    """Everything that the service ever took, removed or not."""
    return [r for r in tickets.records if r["kind"] == kind and r["reference"].startswith(run_id)]


@pytest.fixture(scope="module")
def outcomes(own_stack, tickets):
    """Reads lag, the settle period is zero, and each wait for visibility is cut to a second."""
    ids = {name: new_run_id("tickets") for name in FAULTS}
    again = call("open_ticket", title="insists")

    def twice(event, proceed):
        with ThreadPoolExecutor(2) as pool:
            return next(pool.map(lambda _: proceed(), range(2)))

    def run(name):
        return own_stack.run(
            "tickets", REQUEST | {"title": name, "faults": FAULTS[name]}, ids[name]
        )

    def shorter(function, event, proceed):
        answer = proceed()
        return answer | {"wait": min(answer["wait"], 1)} if function.kind == "verifier" else answer

    tickets.lag = 0.8
    own_stack.warm("tickets")
    with (
        own_stack.intercept(shorter),
        own_stack.intercept(on_task("execute", ids["twice"], twice)),
        own_stack.script(turns(again, again, when="insists")),
        ThreadPoolExecutor(4) as pool,
    ):
        found = dict(zip(FAULTS, pool.map(run, FAULTS), strict=True))
    tickets.lag = 0
    return found


@pytest.mark.parametrize("case", ["none", "lost reply", "crash", "twice", "insists", "drop"])
def test_one_ticket_is_opened_and_its_id_is_emailed_once(outcomes, tickets, case):
    outcome = outcomes[case]

    assert (ended(outcome), attempts(outcome)) == ("verified", [1 + (case == "drop"), 1, 1])
    (ticket,) = sent(tickets, outcome.receipt.run_id, "tickets")
    (email,) = sent(tickets, outcome.receipt.run_id, "emails")
    assert email["ticket"] == ticket["id"] == outcome.receipt.steps[0].evidence["id"]


def test_a_write_in_doubt_is_never_sent_again(outcomes):
    outcome = outcomes["error"]

    assert (ended(outcome), attempts(outcome)) == ("needs_attention", [1, 0, 0])
    assert "may yet land" in outcome.receipt.reason
    assert "open_ticket raised ConnectionError" in outcome.receipt.reason


def test_an_email_is_named_when_a_later_step_fails(outcomes, tickets):
    outcome = outcomes["last step fails"]

    assert ended(outcome) == "needs_attention"
    (email,) = sent(tickets, outcome.receipt.run_id, "emails")
    assert outcome.receipt.left_behind[0].evidence == {"id": email["id"]}
    assert outcome.receipt.steps[0].status == "undone"
    assert [t["gone"] for t in sent(tickets, outcome.receipt.run_id, "tickets")] == [True]


def test_an_agent_may_write_twice_and_a_definite_refusal_allows_a_retry(notes, tickets, run_id):
    receipt = notes({"notes": ["refused once"]}, run_id=run_id)

    assert (receipt.status, tries(receipt)) == ("verified", [2])
    assert [record["part"] for record in sent(tickets, run_id, "parts")] == ["head", "body"]


def test_with_no_bound_on_visibility_an_acknowledged_write_is_not_sent_again(notes):
    receipt = notes({"notes": ["x"], "faults": [fault("silent_drop", 1, 2)]})

    assert (receipt.status, tries(receipt)) == ("needs_attention", [1])


@pytest.mark.parametrize("answer", ["none", "true"])
def test_a_read_back_that_returns_no_verdict_is_unknown(notes, answer):
    receipt = notes({"notes": [answer]})

    assert receipt.status == "needs_attention"
    assert [attempt.verdict for attempt in receipt.steps[0].attempts] == ["unknown"]


def test_a_write_tool_that_the_agent_lacks_fails_at_once(notes):
    receipt = notes({"notes": ["no tool"]})

    assert (receipt.status, tries(receipt)) == ("failed", [1])
    assert "save_body" in receipt.reason


@pytest.mark.parametrize("check", ["no return", "a bool"])
def test_a_check_of_a_record_that_gives_no_list_is_not_a_match(notes, check):
    receipt = notes({"notes": [check]})

    assert (receipt.status, tries(receipt)) == ("failed", [1])
    assert "not a list" in receipt.reason


def test_job_tools_with_no_job_server_says_what_to_pass(own_stack):
    outcome = own_stack.run("notes", {"notes": ["no jobs"]})

    assert (ended(outcome), attempts(outcome)) == ("failed", [1])
    assert "pass jobs=" in outcome.receipt.reason


def test_an_mcp_write_with_bad_arguments_may_be_corrected(notes, tickets, run_id):
    script = turns(call("save_head"), call("save_head", text="x"), call("save_body", text="x"))

    receipt = notes({"notes": ["over mcp"]}, script, run_id=run_id)

    assert (receipt.status, tries(receipt)) == ("verified", [1])
    assert [record["part"] for record in sent(tickets, run_id, "parts")] == ["head", "body"]


@pytest.mark.parametrize("text", ["then raise", "then relay"])
def test_an_mcp_write_that_fails_is_in_doubt_and_named(notes, tickets, run_id, text):
    """Also when its error is another tool's refusal of arguments, passed on after the write."""
    receipt = notes(
        {"notes": ["over mcp"]}, turns(*[call("save_head", text=text)] * 2), run_id=run_id
    )

    assert (receipt.status, tries(receipt)) == ("needs_attention", [1])
    assert "its last tool call, save_head, failed" in receipt.reason
    assert [record["part"] for record in sent(tickets, run_id, "parts")] == ["head"]


def test_no_steps_is_not_a_pass(notes):
    assert notes({"notes": []}).status == "rejected"


def test_a_match_is_not_believed_while_a_further_write_is_in_doubt(notes):
    writes = [("save_head", "x"), ("save_body", "x"), ("save_body", "surplus")]

    receipt = notes({"notes": ["x"]}, turns(*(call(tool, text=text) for tool, text in writes)))

    assert (receipt.status, tries(receipt)) == ("needs_attention", [1])


def test_a_surplus_ticket_that_shows_late_is_undone(own_stack, tickets, run_id):
    """The first read sees only the right one."""

    def hide_the_second(event, proceed):
        hidden = [t for t in sent(tickets, run_id, "tickets") if t["title"] == "again"]
        for ticket in hidden:
            ticket["visible"] = float("inf") if event["cursor"]["tries"] == 0 else 0
        return proceed() | {"wait": 0}

    def first_attempt(talk):
        twice = turns(
            call("open_ticket", title=REQUEST["title"]), call("open_ticket", title="again")
        )
        return (
            twice(talk)
            if "open_ticket" in talk.tools and "last attempt" not in talk.prompt
            else None
        )

    with (
        own_stack.script(first_attempt),
        own_stack.intercept(on_task("read_back", run_id, hide_the_second)),
        own_stack.intercept(on_task("read_undo_back", run_id, lambda _, go: go() | {"wait": 0})),
    ):
        outcome = own_stack.run("tickets", REQUEST, run_id)

    assert (ended(outcome), attempts(outcome)) == ("verified", [2, 1, 1])
    assert ["gone" in ticket for ticket in sent(tickets, run_id, "tickets")] == [True, True, False]


def test_a_workflow_that_raises_while_planning_still_gives_a_receipt(notes):
    receipt = notes({"notes": ["bug"]})

    assert receipt.status == "rejected"
    assert "raised KeyError" in receipt.reason


def test_a_repeated_invocation_that_overlaps_the_first_sends_nothing(own_stack, tickets, run_id):
    """The repeat starts after the first has written, and before it has reported."""
    events, blocked = [], []

    def keep(event, proceed):
        events.append(event)
        return proceed()

    def repeat(talk):
        blocked.extend(made for made in talk.calls if made.failed)
        if talk.turn == 2 and events:
            own_stack.function("executor", "notes").invoke(events.pop())

    with own_stack.intercept(on_task("execute", run_id, keep)), own_stack.script(repeat):
        outcome = own_stack.run("notes", {"notes": ["x"]}, run_id)

    assert [record["part"] for record in sent(tickets, run_id, "parts")] == ["head", "body"]
    assert ended(outcome) == "verified"
    assert "Not sent" in blocked[0].text


def test_a_late_duplicate_of_an_undo_spares_the_next_attempts_ticket(own_stack, tickets, run_id):
    undos = []

    def wrong_at_first(talk):
        if "open_ticket" in talk.tools and "last attempt" not in talk.prompt:
            return turns(call("open_ticket", title="wrong"))(talk)
        return None

    def replay(function, event, proceed):
        if event.get("task") == "undo":
            undos.append(event)
        if event.get("task") == "read_all":
            own_stack.function("undoer", "tickets").invoke(undos[0])
        return proceed() | {"wait": 0} if function.kind == "verifier" else proceed()

    with own_stack.script(wrong_at_first), own_stack.intercept(replay):
        outcome = own_stack.run("tickets", REQUEST, run_id)

    assert (ended(outcome), attempts(outcome)) == ("verified", [2, 1, 1])
    assert ["gone" in ticket for ticket in sent(tickets, run_id, "tickets")] == [True, False]
