"""An app with a VPC, a database, secrets and parameters, on the offline stack."""

import hashlib
import json

import boto3
import pytest
from botocore.exceptions import ClientError

from surestep.secrets import IDS, ids_in
from surestep_cli.local.synth import OFFLINE, Project
from surestep_cli.local.values import Values
from surestep_cli.problem import Problem
from vpc_secrets_queues.tills import PASSWORDS, PROJECT, READER, VALUES, WRITER, row

pytestmark = pytest.mark.ci


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def as_role(till, kind, service):
    return boto3.Session(till.function(kind, "till").name, "offline").client(service)


def test_the_same_call_gives_the_executor_and_the_verifier_each_its_own_secret(till, run_id):
    receipt = till.run("till", {"till_id": run_id}).receipt

    assert receipt.status == "verified"
    assert row(till, run_id)["writer"] == digest(WRITER)
    assert receipt.steps[0].evidence == {"reader": digest(READER)}


@pytest.mark.parametrize("kind", ["verifier", "recorder", "reconciler", "starter"])
def test_no_other_role_can_fetch_the_writers_secret(till, kind):
    (writers,) = ids_in(till.function("executor", "till").environment[IDS]).values()

    with pytest.raises(ClientError, match="AccessDenied"):
        as_role(till, kind, "secretsmanager").get_secret_value(SecretId=writers)


def test_parameters_and_references_get_the_given_value_or_the_apps_own(till):
    wanted = {
        "DATABASE_AT": "127.0.0.1:5432",
        "DATABASE_USER": "postgres",
        "BRANCH": "north",
        "CURRENCY": "EUR",
        "SHELF": "top",
        "MOTTO": 'say "hello"',
        "VENDOR": "v-7",
    }
    environment = till.function("executor", "till").environment
    assert {name: environment[name] for name in wanted} == wanted


def test_code_with_a_client_of_its_own_reads_what_the_app_imports(till):
    secret = as_role(till, "verifier", "secretsmanager").get_secret_value(SecretId="till/licence")
    parameter = as_role(till, "verifier", "ssm").get_parameter(Name="/till/colour")

    assert (secret["SecretString"], parameter["Parameter"]["Value"]) == ("licence-7", "green")
    assert till.values.unset == []


def test_one_message_names_every_value_that_a_template_lacks(till):
    template = Project(PROJECT).templates(OFFLINE)["Till"]
    lacking = ["SURESTEP_PARAMETER_BRANCH", "SURESTEP_PARAMETER_TILL_MOTTO"]
    given = {name: value for name, value in VALUES.items() if name not in lacking}

    with pytest.raises(Problem) as raised:
        Values(given, till.client("ssm")).fill("Another", template)

    assert [name for name in VALUES if name in str(raised.value)] == lacking


def test_a_secret_with_no_value_is_named_in_the_receipt(till, run_id):
    receipt = till.run("in_order", {"till_id": run_id, "trouble": "needs_card_key"}).receipt

    assert "set SURESTEP_SECRET_CARD_KEY" in receipt.model_dump_json()
    assert row(till, run_id) == {}


@pytest.mark.parametrize("trouble", ["raises", "refuses", "unreadable"])
def test_an_error_that_quotes_a_secret_leaves_it_nowhere(till, run_id, trouble):
    logged = len(till.logs())

    outcome = till.run("till", {"till_id": run_id, "trouble": trouble}, run_id)

    ledger = till.client("dynamodb").scan(TableName=till.outputs["TillLedger"])
    receipt, logs = outcome.receipt.model_dump_json(), till.logs()[logged:]
    kept = json.dumps([till.templates, till.history("till", run_id), ledger], default=str)
    assert "could not connect to [secret] (password '[secret]')" in receipt + logs
    assert [password for password in PASSWORDS if password in receipt + logs + kept] == []
