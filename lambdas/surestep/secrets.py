"""The one call by which a workflow's code gets a secret, wherever it runs."""

import logging
import os
import re
from functools import cache
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from surestep import aws_clients, redaction

if TYPE_CHECKING:
    from aws_lambda_powertools.utilities.parameters import SecretsProvider

NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
# Set by the construct: "name=id" for each secret of this function's role, with spaces between.
IDS = "SURESTEP_SECRETS"
# Set while synth imports the workflow, and in the offline stack's functions.
AT_SYNTH = "SURESTEP_AT_SYNTH"
OFFLINE = "SURESTEP_OFFLINE_DIR"
CACHE_SECONDS = 60
NO_VALUE = re.compile(r"The secret \w+ has no value here: set \w+\.")

logger = logging.getLogger(__name__)


class MissingSecret(Exception):
    """This code has no value for a secret. The message says how to give it one."""


def secret(name: str, *, local: str | None = None) -> str:
    """The value that this function's role has for `name`, at most a minute old.

    Call it each time that you connect, and a rotated secret is picked up. Do not call it at import,
    in a workflow's `steps` or in a request's validator: those also run where there are no secrets.
    Away from AWS, the value is the environment variable SURESTEP_SECRET_<NAME>.

    From then on, this process writes [secret] for the value, and for any password in it, in logs
    and receipts. That does not cover what you print, or what a read tool returns.

    Args:
        name: A key of the construct's `secrets`.
        local: A harmless value for when that variable is not set. It is never used on AWS.

    Raises:
        MissingSecret: This role was not given the secret, or the variable is not set.
    """
    # The second is for an app that imports the workflow itself, before the construct does.
    if AT_SYNTH in os.environ or "CDK_OUTDIR" in os.environ:
        raise MissingSecret(
            f"secret({name!r}) is called at import. Call it inside the function that connects: "
            "synth, and functions that hold no secrets, import this code too."
        )
    deployed = "SURESTEP_LEDGER" in os.environ and "_HANDLER" in os.environ
    if value := _stored(name) if deployed else os.environ.get(variable_of(name)):
        redaction.remember(value)
        return value
    if local is None:
        logger.error(why := f"The secret {name} has no value here: set {variable_of(name)}.")
        raise MissingSecret(why)
    return local


def variable_of(name: str) -> str:
    """The environment variable that holds a secret's value away from AWS."""
    return "SURESTEP_SECRET_" + re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_")


def own_role() -> str:
    """Which of a construct's functions this is, such as "verifier". Empty anywhere else."""
    found = re.fullmatch(r"surestep\.handlers\.(\w+)\.handler", os.environ.get("_HANDLER", ""))
    return found[1] if found else ""


def ids_in(listed: str) -> dict[str, str]:
    return dict(pair.split("=", 1) for pair in listed.split())


def _stored(name: str) -> str | None:
    """None only on an offline stack that was given no value."""
    from aws_lambda_powertools.utilities.parameters import GetParameterError

    ids = ids_in(os.environ.get(IDS, ""))
    if name not in ids:
        raise MissingSecret(f"The construct's `secrets` give the {own_role()} no {name}.")
    try:
        value = _provider().get(ids[name], max_age=CACHE_SECONDS)
    except GetParameterError as error:
        cause = error.__context__
        code = cause.response["Error"]["Code"] if isinstance(cause, ClientError) else ""
        if code == "ResourceNotFoundException" and OFFLINE in os.environ:
            return None
        raise MissingSecret(
            f"The secret {name} could not be read: {code or type(cause).__name__}."
        ) from error
    if not isinstance(value, str):
        raise MissingSecret(f"The secret {name} is binary. Store it as text.")
    return value


@cache
def _provider() -> "SecretsProvider":
    from aws_lambda_powertools.utilities.parameters import SecretsProvider

    return SecretsProvider(boto3_client=aws_clients.client("secretsmanager"))
