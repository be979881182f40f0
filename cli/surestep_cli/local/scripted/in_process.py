"""The scripted model as a Strands model, for `run_here`. It makes no request."""

import copy
import json
from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import boto3
from botocore.exceptions import ClientError
from strands.models import BedrockModel

from surestep.bedrock import SCRIPTED_MODEL
from surestep.core.limits import Limits
from surestep_cli.local import scripted
from surestep_cli.local.converse import BedrockError, Json
from surestep_cli.local.isolation import NOWHERE, REGION


def scripted_model(*scripts: scripted.Script) -> BedrockModel:
    """A model that asks these scripts for its turns, and then the generic one.

    It is a BedrockModel whose client is replaced, so an agent sends what it would on AWS.
    """
    model = copy.copy(_unscripted())
    model.config = copy.deepcopy(model.config)
    model.client = SimpleNamespace(
        converse=lambda **request: _converse(request, scripts), meta=model.client.meta
    )
    return model


def _converse(request: Json, scripts: Sequence[scripted.Script]) -> Any:
    as_sent = json.loads(json.dumps(request, default=lambda raw: b64encode(raw).decode()))
    try:
        return scripted.respond(as_sent, list(scripts))
    except BedrockError as error:
        refusal = {"Error": {"Code": error.code, "Message": error.message}}
        raise ClientError(refusal, "Converse") from None


@cache
def _unscripted() -> BedrockModel:
    return BedrockModel(
        model_id=SCRIPTED_MODEL,
        max_tokens=Limits().reply_tokens,
        streaming=False,
        boto_session=boto3.Session("offline", "offline", region_name=REGION),
        endpoint_url=NOWHERE,
    )
