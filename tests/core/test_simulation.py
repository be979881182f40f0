"""The simulation finds no hole in the core, and finds one whenever a rule is taken out."""

import inspect

import pytest

from simulation.campaign import EFFECTS, campaign, simulate
from simulation.failed_seeds import FAILED_SEEDS
from simulation.mutants import MUTANTS
from simulation.scenario import OF_WHOLE_RECORDS, Fault
from surestep.core import effects, rules

# Parts of other rules, and what serves only a plain agent's holds or an operator's resolution.
NO_RULES = {"same", "seen_by", "answers_in", "settled_by", "first_before", "to_look_for"}
# Their mutants are in tests/effects/test_holes.py.
OF_RARE_RACES = {"is_covered", "is_passed"}


def test_a_short_campaign_meets_every_fault_and_outcome_and_breaks_no_guarantee():
    tally = campaign(range(400))

    assert not tally.violations, str(tally)
    assert set(tally.faults) == set(Fault) - set(OF_WHOLE_RECORDS)
    assert min(tally.statuses[status] for status in ("verified", "failed", "needs_attention")) > 50


def test_a_short_campaign_of_effects_meets_every_outcome_and_breaks_no_guarantee():
    tally = campaign(range(EFFECTS, EFFECTS + 200))

    assert not tally.violations, str(tally)
    assert set(tally.statuses) >= {"verified", "answered", "failed", "needs_attention"}
    assert set(tally.faults) >= set(OF_WHOLE_RECORDS)


@pytest.mark.parametrize(("seed", "fault"), FAILED_SEEDS.items(), ids=map(str, FAILED_SEEDS))
def test_a_seed_that_once_failed_is_clean_and_would_show_its_fault_again(seed, fault):
    assert not simulate(seed).violations
    with fault.applied():
        assert simulate(seed).violations


def test_a_seed_gives_the_same_run_with_or_without_its_trace():
    for seed in (*range(10), *range(EFFECTS, EFFECTS + 10)):
        traced, plain = simulate(seed, tracing=True), simulate(seed)

        assert traced.trace
        assert traced == simulate(seed, tracing=True)
        assert (traced.status, traced.struck) == (plain.status, plain.struck)


def test_a_violation_prints_the_seed_that_replays_it():
    (mutant,) = (m for m in MUTANTS if m.function == "core.rules.is_settled")

    with mutant.applied():
        seed = next(seed for seed in range(500) if simulate(seed).violations)
        assert f"--replay {seed} " in str(campaign([seed]))
        assert "VIOLATION" in str(simulate(seed, tracing=True))
    assert not simulate(seed).violations


@pytest.mark.parametrize("module", [rules, effects])
def test_every_rule_has_a_mutant(module):
    functions = [f for _, f in inspect.getmembers(module, inspect.isfunction)]
    own = {f.__name__ for f in functions if f.__module__ == module.__name__}
    mutated = {mutant.function.rpartition(".")[2] for mutant in MUTANTS}

    assert {name for name in own - mutated if not name.startswith("_")} <= NO_RULES | OF_RARE_RACES


def test_every_mutant_still_fits_the_code():
    for mutant in MUTANTS:
        with mutant.applied():
            assert mutant.old != mutant.new


@pytest.mark.ci
@pytest.mark.parametrize("mutant", MUTANTS, ids=str)
def test_the_simulation_goes_red_without_the_rule(mutant):
    red = mutant.first_red(runs=5000)

    assert red, "Either the simulation lacks a behaviour, or the rule is dead."
    assert not simulate(red.seed, only=red.only).violations
