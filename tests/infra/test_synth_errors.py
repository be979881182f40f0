"""What synth refuses, and what it says."""

import re

import pytest
from aws_cdk import Stack

from infra.templates import app
from support import ROOT
from surestep.core.routes import PLANNED
from surestep.engine.contract import ContractError
from surestep_cdk import Settings, SettingsError, VerifiedWorkflow
from surestep_cdk.bounds import MAX_HISTORY_EVENTS, checked_worst_case
from surestep_cdk.jobs import NO_FUNCTION_URLS
from surestep_reference_cdk.app import add_stacks


@pytest.mark.parametrize(
    ("context", "said"),
    [
        ({"stage": "my stage"}, "-c stage=my stage must be up to 16 letters"),
        ({"chaos": "maybe"}, "-c chaos=maybe"),
        ({"keep_data": ""}, "-c keep_data="),
        ({"attempts": "0"}, "-c attempts=0 (attempts at one step)"),
        ({"attempt_seconds": "901"}, "less than or equal to 900"),
        ({"run_tokens": "lots"}, "-c run_tokens=lots"),
        ({"alarm_email": "ops"}, "-c alarm_email=ops must be an email address"),
        ({"approver_email": "ada"}, "-c approver_email=ada must be an email address"),
        ({"waiting_seconds": "60"}, "approval_seconds is over waiting_seconds (60)"),
        ({"hold_seconds": "601"}, "less than or equal to 600"),
        ({"fares": "amadeus"}, "'synthetic' or 'duffel'"),
        ({"fares": "duffel"}, "-c duffel_secret=NAME go together"),
        ({"duffel_secret": "token"}, "-c duffel_secret=NAME go together"),
        ({"source_buckets": "logs-*"}, "must be bucket names"),
        ({"keepData": "false"}, "Did you mean keep_data?"),
        ({"choas": "true"}, "Did you mean chaos?"),
    ],
)
def test_a_bad_setting_is_named_with_what_it_should_be(context, said):
    with pytest.raises(SettingsError, match=re.escape(said)):
        add_stacks(app(**context), "us-east-1")


def test_a_region_with_no_function_urls_is_refused():
    with pytest.raises(SettingsError, match="Function URL, and eu-central-2 has none"):
        add_stacks(app(model="global.amazon.nova-2-lite-v1:0"), "eu-central-2")


@pytest.mark.ci
def test_the_regions_with_no_function_urls_are_those_of_cloudformations_schemas():
    from cfnlint.helpers import REGIONS
    from cfnlint.schema import PROVIDER_SCHEMA_MANAGER

    types = PROVIDER_SCHEMA_MANAGER.get_resource_types
    assert {
        region for region in REGIONS if "AWS::Lambda::Url" not in types(region)
    } == NO_FUNCTION_URLS


def test_context_that_belongs_to_the_app_is_left_alone():
    assert Settings.of(app(vpc_id="vpc-1", attempts="2")) == Settings(attempts=2)


@pytest.mark.parametrize(
    ("context", "limit"),
    [
        ({"attempts": 10}, "history events, and Step Functions allows 25,000"),
        ({"max_steps": 100}, "history events, and Step Functions allows 25,000"),
        ({"attempt_seconds": 900}, "its payloads expire after"),
    ],
)
def test_a_worst_case_over_a_limit_is_refused_with_a_setting_that_fits(context, limit):
    with pytest.raises(SettingsError, match=limit) as refusal:
        add_stacks(app(**context), "us-east-1")

    advised = int(re.search(r"max_steps=(\d+)", str(refusal.value))[1])
    worst = checked_worst_case(PLANNED, Settings(**context | {"max_steps": advised}), jobs=True)
    assert worst.events < MAX_HISTORY_EVENTS


def test_waiting_cannot_make_a_run_outlive_its_payloads():
    settings = Settings(attempt_seconds=600, waiting_seconds=7 * 86_400)

    assert checked_worst_case(PLANNED, settings, jobs=True).seconds < 14 * 86_400


def test_a_step_with_no_read_back_fails_at_synth(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "unread.py").write_text(
        "from surestep import CodeStep\n"
        "class Send(CodeStep):\n"
        "    irreversible = True\n"
        "    def write(self, ctx): ...\n"
    )
    with pytest.raises(ContractError, match="Send has no read_back"):
        VerifiedWorkflow(Stack(app(), "Own"), "Mail", workflow="unread:workflow", source=tmp_path)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"workflow": "json:loads"}, "is not a surestep.Workflow"),
        ({"workflow": "a:b", "source": ROOT / "nowhere"}, "does not exist"),
        ({"workflow": "a:b", "source": ROOT}, "not the whole project"),
    ],
)
def test_a_construct_that_is_given_the_wrong_thing_says_which(options, said):
    with pytest.raises(SettingsError, match=said):
        VerifiedWorkflow(Stack(app(), "Own"), "Mine", **options)
