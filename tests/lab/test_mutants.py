"""A few mutants of the scaffold through the offline stack. benchmarks/probe_mutants.py has all."""

from contextlib import closing

import pytest

from benchmarks.probe_mutants import MUTANTS, write_project
from surestep_cli.lab.probes.own_code import OwnCode
from surestep_cli.lab.probes.results import result_of
from surestep_cli.lab.subject import Subject
from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project

pytestmark = pytest.mark.ci
NAMES = ["released_unchecked", "released_unfenced", "accounts_wiping"]


@pytest.fixture(scope="module")
def mutants(tmp_path_factory):
    write_project(folder := tmp_path_factory.mktemp("mutants"), NAMES)
    with LocalStack(Project(folder), waits={"settle_seconds": 0}) as running:
        yield running


@pytest.mark.parametrize("name", NAMES)
def test_the_probe_for_a_mutant_fails_and_names_the_cause(mutants, name):
    mutant = MUTANTS[name]

    with closing(Subject(mutants, name)) as subject:
        result = result_of(mutant.probe, getattr(OwnCode(subject), mutant.probe))

    assert result.failed
    assert mutant.cause in result.detail
