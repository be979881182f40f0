"""Parses a request, and says which field is wrong."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from surestep.core.verdicts import shorten
from surestep.engine.world import Rejected


def parse(model: type[Any], text: str, context: dict[str, Any] | None = None) -> Any:
    try:
        return model.model_validate_json(text, extra="forbid", context=context)
    except ValidationError as error:
        raise Rejected("; ".join(map(_describe, error.errors()[:10]))) from None


def as_input(request: Mapping[str, Any] | BaseModel) -> Any:
    """Every task parses the request again, as on AWS, so a masked secret would become stars."""
    if not isinstance(request, BaseModel):
        return to_jsonable_python(request)
    text = request.model_dump_json(round_trip=True, by_alias=True)
    with suppress(ValidationError):
        if dict(type(request).model_validate_json(text)) == dict(request):
            return json.loads(text)
    raise ValueError(
        "The request does not read back from JSON as it was given, as with a secret or an "
        "excluded field. Pass a dict."
    )


def digest(request: Any) -> str:
    """Tells whether two requests are the same, whatever their spacing, key order or 1.0 for 1."""
    plain = json.loads(json.dumps(request), parse_float=_whole_if_it_is)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def _whole_if_it_is(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def _describe(error: Any) -> str:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    message = "unknown key" if error["type"] == "extra_forbidden" else error["msg"]
    field = shorten(path.lstrip("."), 100) or "request"
    return f"{field}: {message.removeprefix('Value error, ')}"
