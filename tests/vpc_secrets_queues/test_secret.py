"""`secret()` and what is hidden once it has been called, in this process."""

import io
import json
import logging
import logging.handlers
from datetime import datetime, timedelta
from types import SimpleNamespace

import boto3
import pytest
from aws_lambda_powertools import Logger
from aws_lambda_powertools.utilities.parameters import SecretsProvider, base
from botocore.stub import Stubber
from pydantic import BaseModel

from surestep import (
    CodeStep,
    MissingSecret,
    Refused,
    Reply,
    Verdict,
    Workflow,
    effect,
    run_here,
    secret,
    secrets,
)
from surestep.observability import logger

PASSWORD = "c0rrect-h0rse"
URL = f"postgresql://shop:{PASSWORD}@db.internal/shop"


@pytest.fixture(autouse=True)
def _nothing_is_remembered_afterwards(monkeypatch):
    monkeypatch.setattr(secrets, "_known", ())
    monkeypatch.setenv("SURESTEP_SECRET_DATABASE_URL", URL)


@pytest.fixture
def manager(monkeypatch):
    """Secrets Manager, as a deployed verifier that was given one secret sees it."""
    client = boto3.client("secretsmanager")
    provider = SecretsProvider(boto3_client=client)
    monkeypatch.setattr(secrets, "_provider", lambda: provider)
    monkeypatch.setenv("SURESTEP_LEDGER", "ledger")
    monkeypatch.delenv("SURESTEP_OFFLINE_DIR", raising=False)  # A probe in this process sets it.
    monkeypatch.setenv("SURESTEP_SECRETS", "database_url=shop/reader")
    monkeypatch.setenv("_HANDLER", "surestep.handlers.verifier.handler")
    with Stubber(client) as stubber:
        yield stubber


class Nothing(BaseModel):
    pass


def run(step):
    workflow = Workflow(name="careless", request=Nothing, steps=lambda _: [step])
    return run_here(workflow, {}, settle_seconds=0)


def test_a_secret_takes_the_variable_then_the_local_value_then_names_the_variable(
    monkeypatch,
):
    assert secret("database_url") == secret("database_url", local="sqlite://") == URL

    monkeypatch.setenv("SURESTEP_SECRET_DATABASE_URL", "")
    assert secret("database_url", local="sqlite://") == "sqlite://"
    with pytest.raises(MissingSecret, match="set SURESTEP_SECRET_DATABASE_URL"):
        secret("database_url")


def test_a_rotated_secret_is_picked_up_within_a_minute(manager, monkeypatch):
    for value in ("first-value", "second-value"):
        asked = {"SecretId": "shop/reader"}
        manager.add_response("get_secret_value", {"SecretString": value}, asked)

    assert [secret("database_url"), secret("database_url")] == ["first-value"] * 2
    later = datetime.now() + timedelta(seconds=61)
    monkeypatch.setattr(base, "datetime", SimpleNamespace(now=lambda: later))
    assert secret("database_url") == "second-value"
    assert secrets.redact("first-value second-value") == "[secret] [secret]"


def test_on_aws_neither_the_variable_nor_the_local_value_stands_in(manager):
    manager.add_client_error("get_secret_value", "ResourceNotFoundException")

    with pytest.raises(MissingSecret, match="could not be read: ResourceNotFoundException"):
        secret("database_url", local="sqlite://")
    with pytest.raises(MissingSecret, match="give the verifier no card_key"):
        secret("card_key", local="sk_test")


@pytest.mark.parametrize(
    ("value", "said", "shown"),
    [
        (URL, f"no route to {URL}", "no route to [secret]"),
        (URL, f"password {PASSWORD!r} for shop", "password '[secret]' for shop"),
        ("mysql://a:p%40ss%2F1@db/x", "tried p@ss/1", "tried [secret]"),
        ("host=db password='two words'", "two words at db", "[secret] at db"),
        ('{"username": "shop", "password": "a&b\\"c"}', "shop:a%26b%22c@", "shop:[secret]@"),
        (json.dumps({"url": URL}), f"dsn={PASSWORD}", "dsn=[secret]"),
        ("sk_test_123\n", "Bearer sk_test_123", "Bearer [secret]"),
        ("-----KEY\nabcd\n-----", repr("-----KEY\nabcd\n-----"), "'[secret]'"),
    ],
)
def test_a_password_is_hidden_however_an_error_quotes_it(value, said, shown):
    secrets.remember(value)

    assert secrets.redact(said) == shown


def test_an_extra_field_of_a_log_line_is_hidden_too():
    record = logging.makeLogRecord({"msg": "Connecting", "url": secret("database_url")})

    assert json.loads(logger.registered_handler.format(record))["url"] == "[secret]"


def raises():
    raise ConnectionError(f"could not connect to {secret('database_url')}")


def refuses():
    raise Refused(f"could not connect to {secret('database_url')}", final=True)


def says_so():
    return Reply.failed(f"could not connect to {secret('database_url')}")


def returns_text():
    return f"Error: could not connect to {secret('database_url')}"


@pytest.mark.parametrize("fail", [raises, refuses, says_so, returns_text])
@pytest.mark.parametrize("where", ["write", "read_back", "undo", "effect", "on"])
def test_an_error_that_quotes_a_secret_reaches_no_log_or_receipt(where, fail, caplog):
    caplog.set_level(logging.INFO)
    called = []

    def at(place, otherwise=None):
        called.append(place)
        return fail() if place == where else otherwise

    class Careless(CodeStep):
        def write(self, ctx):
            return at("write")

        def read_back(self, ctx):
            found = Verdict.mismatch("wrong") if where == "undo" else Verdict.absent()
            said = at("read_back")
            return Verdict.unknown(str(said)) if said else found

        def undo(self, ctx):
            at("undo")

    def payment():
        at("on")

    @effect(on=payment, expect=lambda: {"paid": True})
    def pay():
        """Pay."""
        return at("effect")

    receipt = run(pay.step() if where in ("effect", "on") else Careless())

    assert where in called
    assert receipt.status != "verified"
    assert PASSWORD not in receipt.model_dump_json() + caplog.text


def test_evidence_loses_a_secret_but_a_weak_password_spoils_no_id(monkeypatch):
    monkeypatch.setenv("SURESTEP_SECRET_DATABASE_URL", "postgresql://test:test@localhost/test")

    class Telling(CodeStep):
        irreversible = True

        def write(self, ctx):
            pass

        def read_back(self, ctx):
            return Verdict.matches({"id": "test-1", "from": [secret("database_url")]})

    assert run(Telling()).steps[0].evidence == {"id": "test-1", "from": ["[secret]"]}


def holding_itself():
    loop = [URL]
    loop.append(loop)
    return loop


@pytest.fixture
def log():
    """A logger of the user's own, whose handler keeps the records and formats none."""
    secret("database_url")
    own, handler = logging.Logger("own"), logging.handlers.BufferingHandler(10)
    own.addHandler(handler)
    return SimpleNamespace(error=own.error, records=handler.buffer, logger=own)


@pytest.mark.parametrize(
    "extra",
    [
        {"url": URL},
        {URL: "reached"},
        {"tried": [{"db": {"url": URL}}]},
        {"tried": {URL: 1, (PASSWORD, 5432): 2}},
        {"tried": (URL, {PASSWORD}, frozenset([URL]))},
        {"sent": URL.encode(), "buffer": bytearray(URL.encode())},
        {"error": ConnectionError(URL), "settings": SimpleNamespace(url=URL)},
        {"loop": holding_itself()},
    ],
    ids=lambda extra: "",
)
def test_no_handler_is_given_a_secret_in_extra_and_the_callers_data_is_untouched(log, extra):
    before = repr(extra)

    log.error("Connecting", extra=extra | {"port": 5432})

    (record,) = log.records
    assert PASSWORD not in repr(vars(record))
    assert (record.getMessage(), record.port, repr(extra)) == ("Connecting", 5432, before)


def test_what_a_formatter_adds_by_itself_is_hidden(run_id):
    own = Logger(service=run_id, stream=(stream := io.StringIO()))
    own.append_keys(database=secret("database_url"))

    own.info("Connecting", login={"password": PASSWORD, "tries": 2})

    line = json.loads(stream.getvalue())
    assert (line["database"], line["login"]) == ("[secret]", {"password": "[secret]", "tries": 2})


def test_loggings_report_of_a_broken_call_shows_no_secret(log, capsys):
    log.logger.addHandler(logging.StreamHandler())

    log.error("Connecting to %s on %d", URL)

    assert "Arguments: ('[secret]',)" in capsys.readouterr().err


@pytest.mark.parametrize("show", [str.encode, lambda text: [f'"{text}"'], json.dumps])
def test_a_secret_with_accents_and_quotes_is_hidden_as_python_prints_it(show):
    secrets.remember("zoë's-key")

    assert "-key" not in secrets.redact(str(show("zoë's-key")))


def test_text_that_is_redacted_twice_or_was_cut_inside_a_secret_shows_one_mask():
    secrets.remember("secret")
    secrets.remember(PASSWORD)

    assert secrets.redact(secrets.redact("it is secret")) == "it is [secret]"
    assert secrets.redact(Verdict.unknown("." * 1990 + PASSWORD).detail).endswith(".[secret]…")


def test_keys_that_are_secrets_are_hidden_and_each_keeps_its_value():
    class Telling(CodeStep):
        irreversible = True

        def write(self, ctx):
            pass

        def read_back(self, ctx):
            return Verdict.matches({"by": {secret("database_url"): 1, PASSWORD: 2, "[secret]": 3}})

    evidence = run(Telling()).steps[0].evidence

    assert evidence == {"by": {"[secret] (2)": 1, "[secret] (3)": 2, "[secret]": 3}}


@pytest.mark.parametrize(
    ("written", "status"), [("off", "verified"), ("wrong", "needs_attention"), (object(), "failed")]
)
def test_a_field_named_by_a_secret_is_verified_and_named_nowhere(written, status, caplog):
    caplog.set_level(logging.INFO)
    tokens = {PASSWORD: "on", URL: "on"}
    expected = "off" if isinstance(written, str) else written

    def read_tokens():
        secret("database_url")
        return tokens

    @effect(on=read_tokens, expect=lambda token: {token: expected}, visible_within=0)
    def revoke(token: str):
        """Revoke a token."""
        tokens[token] = written
        return Reply.success("Revoked.")

    receipt = run(revoke.step(token=URL))

    assert receipt.status == status
    assert PASSWORD not in receipt.model_dump_json() + caplog.text
    if status != "failed":
        assert tokens == {PASSWORD: "on", URL: written}
        assert receipt.steps[0].change.found == {"[secret]": written}
