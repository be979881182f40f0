"""The simulation finds no hole in the core, and finds one whenever a rule is taken out."""

import inspect

import pytest

from simulation.campaign import campaign, simulate
from simulation.mutants import MUTANTS
from simulation.scenario import Fault
from surestep.core import rules


def test_a_short_campaign_meets_every_fault_and_outcome_and_breaks_no_guarantee():
    tally = campaign(range(600))

    assert not tally.violations, str(tally)
    assert set(tally.faults) == set(Fault)
    assert min(tally.statuses[status] for status in ("verified", "failed", "needs_attention")) > 50


def test_a_seed_gives_the_same_run_with_or_without_its_trace():
    for seed in range(20):
        traced, plain = simulate(seed, tracing=True), simulate(seed)

        assert traced.trace
        assert traced == simulate(seed, tracing=True)
        assert (traced.status, traced.struck) == (plain.status, plain.struck)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(34348, id="a key in doubt beside a false refusal's record"),
        pytest.param(35555, id="a late read sees an irreversible record, which then goes"),
    ],
)
def test_runs_too_rare_for_a_short_campaign(seed):
    assert not simulate(seed).violations


def test_a_violation_prints_the_seed_that_replays_it():
    (mutant,) = (m for m in MUTANTS if m.function == "core.rules.is_settled")
    seed = mutant.first_red(runs=100).seed

    with mutant.applied():
        assert f"--replay {seed} " in str(campaign([seed]))
        assert "VIOLATION" in str(simulate(seed, tracing=True))
    assert not simulate(seed).violations


def test_every_rule_has_a_mutant():
    functions = inspect.getmembers(rules, inspect.isfunction)
    names = {f"core.rules.{name}" for name, f in functions if f.__module__ == rules.__name__}

    assert names - {mutant.function for mutant in MUTANTS} == set()


def test_every_mutant_still_fits_the_code():
    for mutant in MUTANTS:
        with mutant.applied():
            assert mutant.old != mutant.new


@pytest.mark.ci
@pytest.mark.parametrize("mutant", MUTANTS, ids=str)
def test_the_simulation_goes_red_without_the_rule(mutant):
    red = mutant.first_red(runs=5000)

    assert red, "Either the simulation lacks a behaviour, or the rule is dead."
    assert not simulate(red.seed).violations
