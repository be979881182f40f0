import pytest
from aws_cdk import App, Environment, Stack
from aws_cdk import aws_lambda as lambda_

from infra.templates import app, flat, grants, listed, properties
from surestep_cdk import SettingsError, VerifiedWorkflow
from surestep_cdk.model import grant_model, model_of
from surestep_reference_cdk.app import add_stacks

NOVA = "amazon.nova-2-lite-v1:0"
HAIKU = "anthropic.claude-haiku-4-5-20251001-v1:0"
ACCOUNT = "<AWS::AccountId>"


def stack_in(region):
    return Stack(app(), "Models", env=Environment(region=region))


def granted(region, model):
    """Each ARN on which a function may invoke, with the profile that it must go through."""
    stack = stack_in(region)
    code, runtime = lambda_.Code.from_inline("pass"), lambda_.Runtime.PYTHON_3_13
    function = lambda_.Function(stack, "Caller", code=code, handler="a.b", runtime=runtime)
    grant_model(function, model_of(stack, model))
    document = stack.resolve(function.role.node.find_child("DefaultPolicy").document)
    return {
        flat(resource): through(statement.get("Condition"))
        for statement in document["Statement"]
        for resource in listed(statement["Resource"])
    }


def through(condition):
    return condition and flat(condition["StringEquals"]["bedrock:InferenceProfileArn"])


def by_profile(region, prefix, foundation):
    profile = f"arn:aws:bedrock:{region}:{ACCOUNT}:inference-profile/{prefix}.{foundation}"
    return {
        profile: None,
        f"arn:aws:bedrock:*::foundation-model/{foundation}": profile,
        f"arn:aws:bedrock:{region}:{ACCOUNT}:project/default": None,
    }


@pytest.mark.parametrize(
    ("variant", "region", "prefix"),
    [
        ("default", "us-east-1", "us"),
        ("everything", "eu-west-1", "eu"),
        ("tokyo", "ap-northeast-1", "jp"),
    ],
)
def test_the_default_model_stays_in_its_geography_and_is_the_only_one_granted(
    variant, region, prefix
):
    called = {
        function["Environment"]["Variables"]["SURESTEP_MODEL"]
        for function in properties(variant, "Lambda::Function").values()
        if function["Handler"] == "surestep.handlers.executor.handler"
    }
    allowed = {
        resource: through(condition)
        for _, action, resource, condition in grants(variant)
        if action == "bedrock:InvokeModel"
    }
    assert called == {f"{prefix}.{NOVA}"}
    assert allowed == by_profile(region, prefix, NOVA)


def test_a_region_with_no_such_profile_asks_for_a_model():
    with pytest.raises(SettingsError, match=rf"ap-southeast-2.*-c model=ID.*global\.{NOVA}"):
        add_stacks(app(), "ap-southeast-2")


def test_a_global_profile_may_route_to_any_region_but_only_to_its_own_model():
    region = "ap-southeast-2"
    assert granted(region, f"global.{HAIKU}") == by_profile(region, "global", HAIKU)


@pytest.mark.parametrize("model", ["amazon.nova-lite-v1:0", "zai.glm-4.7"])
def test_a_model_with_no_profile_is_granted_in_the_stacks_region_alone(model):
    assert granted("us-west-2", model) == {
        f"arn:aws:bedrock:us-west-2::foundation-model/{model}": None,
        f"arn:aws:bedrock:us-west-2:{ACCOUNT}:project/default": None,
    }


@pytest.mark.parametrize(
    ("model", "why"),
    [
        ("arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1", "not an ARN"),
        ("openai:gpt-4.1", "cannot be granted"),
        ("haiku", "cannot be granted"),
        ("us.", "cannot be granted"),
        ("us.amazon.*", "cannot be granted"),
        (f"xx.{NOVA}", "cannot be granted"),
        (f"eu.{NOVA}", "cannot be called from us-east-1"),
        (NOVA, "only by a profile"),
    ],
)
def test_a_model_that_could_not_be_called_is_refused_at_synth(model, why):
    with pytest.raises(SettingsError, match=why):
        model_of(stack_in("us-east-1"), model)


def test_the_scripted_model_is_refused_by_any_synth_that_could_be_deployed():
    deployable = Stack(App(context={"model": "scripted"}), "Real")
    with pytest.raises(SettingsError, match="only in the offline stack"):
        VerifiedWorkflow(deployable, "Trip", workflow="surestep_reference.trip.workflow:workflow")
    assert model_of(stack_in("us-east-1"), "scripted") == "scripted"
