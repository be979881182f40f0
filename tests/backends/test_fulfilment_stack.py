"""examples/fulfilment through its real state machine, with a VPC and a secret for each role."""

import json
import subprocess
import sys

import pytest

from backends import postgres
from backends.test_fulfilment import AS_IT_WAS, EXAMPLE, FULFILLED, REQUEST, SHOP, charges
from support import ended
from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project


@pytest.mark.ci
def test_it_runs_from_its_folder_with_nothing_started():
    command = "-m surestep_cli run fulfilment examples/fulfilment.json --json"

    done = subprocess.run([sys.executable, *command.split()], cwd=EXAMPLE, capture_output=True)

    assert done.returncode == 0, done.stderr.decode()
    assert json.loads(done.stdout)["status"] == "verified"


@pytest.mark.ci
def test_it_runs_on_postgresql_with_the_roles_that_it_ships(postgres_url):
    postgres.execute(postgres_url, "DROP ROLE IF EXISTS fulfilment_reader, fulfilment_writer")
    for script in ("src/sandbox/shop.sql", "roles.sql"):
        postgres.execute(postgres_url, (EXAMPLE / script).read_text())
    values = {}
    for suffix, role in (("", "fulfilment_writer"), ("__VERIFIER", "fulfilment_reader")):
        postgres.execute(postgres_url, f"ALTER ROLE {role} PASSWORD 'private-{role}'")
        url = postgres.changed(postgres_url, username=role, password=f"private-{role}")
        values[f"SURESTEP_SECRET_DATABASE_URL{suffix}"] = url

    options = {"waits": {"settle_seconds": 0}, "values": values}
    with LocalStack(Project(EXAMPLE), **options) as stack:
        declined = stack.run("fulfilment", REQUEST | {"card": "card_declined"})
        assert (ended(declined), postgres.execute(postgres_url, SHOP)) == ("failed", AS_IT_WAS)

        outcome = stack.run("fulfilment", REQUEST | {"card": "card_503"})
        assert (ended(outcome), postgres.execute(postgres_url, SHOP)) == ("verified", FULFILLED)
        assert charges(stack.folder) == [("A1", 2400)]
        assert "private-" not in stack.logs() + outcome.receipt.model_dump_json()
