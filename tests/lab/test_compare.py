import os
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import pytest

from show.markup import MARKUP, Page
from surestep.core.records import Usage
from surestep_cli import pages
from surestep_cli.local.converse import BedrockError, say
from surestep_cli.problem import Problem
from surestep_lab import cost
from surestep_lab.commands.compare import exit_code
from surestep_lab.compare import GROUPS, apis, measure, report, scripts, trips, warm_up
from surestep_lab.compare.results import Case, Row, Trial

CASES = {(case.scenario, case.strategy): case for group in GROUPS for case in group.cases}
RIGHT = Trial(True, True, True, "3 of 3", Usage(input_tokens=10), cost.Cost(10), 1, 1)
LIE = replace(RIGHT, done=False, correct=False, found="2 of 3", usage=Usage(input_tokens=40))


@pytest.fixture(scope="module", autouse=True)
def _environment_is_put_back(stack):
    """A baseline takes the executor's settings into this process."""
    with patch.dict(os.environ):
        yield


@pytest.fixture(scope="module")
def row(stack):
    return cache(lambda *names: measure(stack, CASES[names]).json())


@pytest.mark.parametrize(
    ("scenario", "outcomes"),
    [
        ("clean", ["done", "done", "done", "done"]),
        ("silent_drop", ["FALSE SUCCESS", "FALSE SUCCESS", "done", "done"]),
        pytest.param(
            "lost_ack", ["false failure", "false failure", "done", "done"], marks=pytest.mark.ci
        ),
        pytest.param(
            "wrong_record",
            ["FALSE SUCCESS", "FALSE SUCCESS", "failed", "done"],
            marks=pytest.mark.ci,
        ),
        pytest.param(
            "permanent_drop",
            ["FALSE SUCCESS", "FALSE SUCCESS", "failed", "failed cleanly"],
            marks=pytest.mark.ci,
        ),
        ("no_verdict", ["FALSE SUCCESS", "FALSE SUCCESS", "FALSE SUCCESS", "done"]),
    ],
)
def test_each_strategy_is_graded_by_what_the_table_holds(row, scenario, outcomes):
    rows = [row(scenario, strategy) for strategy in ("naive", "naive_batched", "graph", "verified")]
    assert [made["outcome"] for made in rows] == outcomes, rows
    assert [made["correct"] for made in rows] == [o in ("done", "failed cleanly") for o in outcomes]


def test_the_graph_retries_only_the_missing_leg_and_stops_at_six_nodes(row):
    dropped = row("silent_drop", "graph")
    once = ["executor", "verifier: FAIL"]
    assert dropped["trace"] == [*once, "executor", "verifier: PASS", "COMPLETED"]
    # One more search, booking and listing.
    assert dropped["tool_calls"] == row("clean", "graph")["tool_calls"] + 3
    assert row("permanent_drop", "graph")["trace"] == [*once * 3, "FAILED"]
    assert row("no_verdict", "graph")["trace"][1:] == ["verifier: neither word", "COMPLETED"]


def test_a_verified_trip_takes_at_most_half_the_graphs_tokens_and_no_more_than_naive(row):
    for scenario in ("clean", "silent_drop"):
        assert 0 < row(scenario, "verified")["tokens"] <= row(scenario, "graph")["tokens"] / 2
    assert row("clean", "verified")["tokens"] <= row("clean", "naive")["tokens"]


def test_a_verified_run_pays_for_its_states_and_jobs_and_a_baseline_for_one_lambda(row):
    ours, batched = row("clean", "verified"), row("clean", "naive_batched")
    # Four states a leg and seven more, one in each job, and the ends of four executions.
    assert ours["transitions"] >= 19 + 3 + 8
    assert ours["lambda_requests"] >= 9 + 3 * 3
    assert ours["transitions_usd"] == pytest.approx(ours["transitions"] * cost.TRANSITION)
    parts = ours["model_usd"] + ours["transitions_usd"] + ours["lambda_usd"]
    assert ours["usd"] == pytest.approx(parts, abs=1e-8)
    assert (batched["model_calls"], batched["transitions"], batched["lambda_requests"]) == (3, 0, 1)


def test_baselines_and_verified_runs_offer_the_model_the_same_tools(stack):
    offered = []
    with stack.script(lambda talk: offered.append(talk.tools)):
        apis.FAST.naive(stack)
        apis.FAST.verified(stack)
    assert list(offered[0]) == ["search_flights", "book_flight"]
    assert all(tools == offered[0] for tools in offered)


def test_every_way_counts_the_log_rightly_and_a_pointer_sends_least(row):
    rows = [row("large_log", way) for way in ("pointers", "strands_offload", "inline")]
    assert all(made["correct"] for made in rows), rows
    pointers, offloaded, inline = (made["largest_request_bytes"] for made in rows)
    assert pointers < offloaded < 200_000 < inline


def test_a_wrong_count_is_a_false_success(stack, monkeypatch):
    monkeypatch.setattr(scripts, "script", lambda _: say("Answer: 1."))
    assert measure(stack, CASES["large_log", "inline"]).json()["outcome"] == "FALSE SUCCESS"


def test_an_ambiguous_reply_loops_until_something_stops_it(row):
    ways = ("unguarded", "debounce", "loop_guard", "terminal_states")
    rows = [row("ambiguous", way) for way in ways]
    seen = [(made["correct"], made["tool_calls"], made["blocked_calls"]) for made in rows]
    assert seen == [(False, 12, 0), (True, 3, 1), (True, 3, 1), (True, 2, 0)]


def test_an_api_that_raises_fails_cleanly(stack):
    at_once = replace(apis.FAILING, faults=apis.FAILING.faults[1:])
    assert at_once.naive(stack).outcome == "failed cleanly"


def test_an_agent_that_does_nothing_passes_no_scenario(stack, monkeypatch):
    monkeypatch.setattr(scripts, "script", lambda _: say("Booked 0 of 3 flights."))
    assert measure(stack, CASES["clean", "naive"]).json()["correct"] is False
    idle = measure(stack, CASES["permanent_drop", "naive"]).json()
    assert (idle["outcome"], idle["correct"], idle["usd"]) == ("not measured", None, None)
    assert exit_code([idle]) == exit_code([]) == 4


def test_a_model_that_refuses_ends_the_comparison_with_a_sentence(stack):
    def refuse(_):
        raise BedrockError("AccessDeniedException", "No access.")

    with stack.script(refuse), pytest.raises(Problem, match="nothing was measured"):
        warm_up(stack)


def test_several_trials_give_pass_k_and_the_words_of_the_worst(stack):
    trials = iter([RIGHT, LIE, RIGHT])
    made = measure(stack, Case("clean", "verified", lambda _: next(trials)), 3).json()
    assert made["pass_k"] == pytest.approx({"1": 2 / 3, "2": 1 / 3, "3": 0})
    assert (made["correct"], made["outcome"], made["input_tokens"]) == (False, "FALSE SUCCESS", 20)
    assert exit_code([made]) == 1
    assert exit_code([made | {"strategy": "naive"}]) == 0


def test_terminal_and_page_show_what_was_not_measured_as_that(tmp_path, capsys):
    rows = [
        Row(CASES["clean", "graph"], [RIGHT, LIE]).json(),
        Row(CASES["lost_ack", "graph"], problem=MARKUP).json(),
    ]
    section = report.Section(trips.GROUP, rows, scripted=False)
    report.show(section)
    file = tmp_path / "compare.html"
    pages.write(file, report.PAGE, about=[], sections=[section], parts=report.PARTS)
    page = Page(file.read_text())
    assert page.is_inert
    for text in (capsys.readouterr().out, page.text):
        assert all(part in text for part in ("0 of 2 (1 not measured)", "pass^2", MARKUP))
        assert "From the script" not in text
