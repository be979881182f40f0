import json

import pytest
from typer.testing import CliRunner
from werkzeug import Response

from operate.servers import bedrock, refusing, serving
from surestep_cli.app import app

NOVA = "amazon.nova-2-lite-v1:0"
CALLER = "arn:aws:iam::123456789012:user/ada"


def sts(_):
    result = f"<GetCallerIdentityResult><Arn>{CALLER}</Arn></GetCallerIdentityResult>"
    return Response(f"<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>")


def bootstrapped(version):
    return lambda _: Response(json.dumps({"Parameter": {"Value": version}}))


class Laptop:
    """Healthy, until a test changes a part."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.aws = {"sts": sts, "ssm": bootstrapped("30"), "bedrock": bedrock}
        self.install("node", "echo v24.1.0")
        self.install("npx", "")

    def install(self, program, script):
        (self.folder / program).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / program).chmod(0o755)

    def doctor(self, *arguments):
        """The exit code, and the checks by name."""

        def answer(request):
            return self.aws[request.headers["Authorization"].split("/")[3]](request)

        with serving(answer) as self.server:
            self.monkeypatch.setenv("AWS_ENDPOINT_URL", self.server.url)
            self.done = CliRunner().invoke(
                app, ["doctor", "--json", *arguments], catch_exceptions=False
            )
        report = json.loads(self.done.stdout)
        assert report["ok"] == (self.done.exit_code == 0)
        return self.done.exit_code, {check["name"]: check for check in report["checks"]}

    def model_calls(self):
        return [request for request in self.server.requests if request.path.endswith("/converse")]


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    return Laptop(tmp_path, monkeypatch)


def statuses(checks):
    return {name: check["status"] for name, check in checks.items()}


@pytest.mark.parametrize(
    ("words", "remedy"),
    [("Operation not allowed", "AWS Support"), ("This model doesn't support tool use.", "tools")],
)
def test_a_refusal_gets_its_own_remedy(laptop, words, remedy):
    laptop.aws["bedrock"] = refusing("ValidationException", words)

    code, checks = laptop.doctor()

    assert (code, checks["model"]["status"]) == (1, "failed")
    assert words in checks["model"]["detail"]
    assert remedy in checks["model"]["detail"].partition(words)[2]
    assert "toolConfig" in laptop.model_calls()[0].get_json()


def test_a_ready_account_passes_every_check_for_the_price_of_one_token(laptop):
    code, checks = laptop.doctor()

    assert code == 0
    assert statuses(checks) == dict.fromkeys(
        ["node", "region", "credentials", "bootstrap", "model"], "ok"
    )
    (call,) = laptop.model_calls()
    assert call.path == f"/model/us.{NOVA}/converse"
    assert call.get_json()["inferenceConfig"] == {"maxTokens": 1}
    assert CALLER in laptop.done.stderr


@pytest.mark.parametrize(
    ("script", "status", "code"),
    [("echo v20.11.0", "warning", 0), ("echo v16.3.0", "failed", 1), ("exit 1", "failed", 1)],
)
def test_an_old_node_is_told_what_to_install(laptop, script, status, code):
    laptop.install("node", script)
    exit_code, checks = laptop.doctor()
    assert (exit_code, checks["node"]["status"]) == (code, status)
    assert "Install Node 22" in checks["node"]["detail"]


@pytest.mark.parametrize("program", ["node", "npx"])
def test_a_missing_tool_fails_and_the_account_is_still_checked(laptop, program):
    (laptop.folder / program).unlink()
    code, checks = laptop.doctor()
    assert (code, checks["node"]["status"], checks["model"]["status"]) == (1, "failed", "ok")


@pytest.mark.parametrize(
    ("change", "name", "said"),
    [
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "credentials", "aws sso login"),
        ({"AWS_REGION": "", "AWS_DEFAULT_REGION": ""}, "region", "Set AWS_REGION"),
        ({"AWS_PROFILE": "typo"}, "region", "Correct AWS_PROFILE"),
        ({"AWS_REGION": "us east"}, "credentials", "us east"),
    ],
)
def test_a_missing_setting_says_how_to_set_it_and_what_needs_it_is_not_passed(
    laptop, monkeypatch, change, name, said
):
    for variable, value in change.items():
        monkeypatch.setenv(variable, value) if value else monkeypatch.delenv(variable)

    code, checks = laptop.doctor()

    assert (code, checks[name]["status"]) == (1, "failed")
    assert said in checks[name]["detail"]
    assert checks["bootstrap"]["status"] == checks["model"]["status"] == "skipped"


@pytest.mark.parametrize(
    ("service", "answer", "name", "said"),
    [
        ("sts", refusing("ExpiredToken", "Expired", 403), "credentials", "have expired"),
        ("ssm", refusing("ParameterNotFound", ""), "bootstrap", "npx aws-cdk bootstrap"),
        ("ssm", bootstrapped("5"), "bootstrap", "npx aws-cdk bootstrap"),
        ("bedrock", refusing("AccessDeniedException", "No form", 403), "model", "No form. Allow"),
        ("bedrock", refusing("ValidationException", "Bad id"), "model", "-c model=ID"),
    ],
)
def test_a_refusal_from_aws_fails_that_check_with_its_remedy(laptop, service, answer, name, said):
    laptop.aws[service] = answer

    code, checks = laptop.doctor()

    assert code == 1
    assert [n for n, status in statuses(checks).items() if status == "failed"] == [name]
    assert said in checks[name]["detail"]


def test_a_region_with_no_default_model_asks_for_one_and_then_checks_it(laptop, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "ap-southeast-2")
    code, checks = laptop.doctor()
    assert (code, laptop.model_calls()) == (1, [])
    assert "-c model=ID" in checks["model"]["detail"]

    code, checks = laptop.doctor("--model", f"global.{NOVA}")
    assert (code, checks["model"]["detail"]) == (0, f"global.{NOVA} answered")


def test_the_model_in_cdk_json_is_the_one_checked(laptop):
    (laptop.folder / "cdk.json").write_text('{"context": {"model": "amazon.nova-lite-v1:0"}}')
    laptop.doctor()
    assert [c.path for c in laptop.model_calls()] == ["/model/amazon.nova-lite-v1:0/converse"]


@pytest.mark.parametrize(
    ("name", "stack_status", "model_status", "said"),
    [
        ("Surestep", "ok", "ok", "CREATE_COMPLETE"),
        ("SurestepData", "failed", "skipped", "holds no workflow"),
        ("Missing", "failed", "skipped", "does not exist"),
    ],
)
def test_a_named_stack_is_checked_with_the_model_it_was_deployed_with(
    stack, laptop, monkeypatch, name, stack_status, model_status, said
):
    monkeypatch.setenv("AWS_ENDPOINT_URL_CLOUDFORMATION", stack.endpoint)

    _, checks = laptop.doctor("--stack", name)

    assert (checks["stack"]["status"], checks["model"]["status"]) == (stack_status, model_status)
    assert said in checks["stack"]["detail"]
    called = [call.path for call in laptop.model_calls()]
    assert called == (["/model/scripted/converse"] if model_status == "ok" else [])


@pytest.mark.parametrize(
    ("arguments", "code", "of_the_stack"),
    [
        ([], 0, {}),
        (["--stack", "Surestep"], 0, {"stack": "ok"}),
        (["--stack", "Missing"], 1, {"stack": "failed"}),
    ],
)
def test_on_the_offline_stack_it_says_so_and_skips_what_only_aws_has(
    stack, laptop, monkeypatch, arguments, code, of_the_stack
):
    for service in ("STS", "SSM", "CLOUDFORMATION"):
        monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", stack.endpoint)

    exit_code, checks = laptop.doctor(*arguments)

    passed = dict.fromkeys(["node", "region", "credentials"], "ok")
    skipped = dict.fromkeys(["bootstrap", "model"], "skipped")
    assert (exit_code, statuses(checks)) == (code, passed | skipped | of_the_stack)
    assert "offline stack" in checks["bootstrap"]["detail"]
    assert laptop.model_calls() == []
