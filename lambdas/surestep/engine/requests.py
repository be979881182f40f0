"""Parses a request, and says which field is wrong."""

import hashlib
import json
from typing import Any

from pydantic import ValidationError

from surestep.core.verdicts import shorten
from surestep.engine.world import Rejected


def parse(model: type[Any], text: str, context: dict[str, Any] | None = None) -> Any:
    try:
        return model.model_validate_json(text, extra="forbid", context=context)
    except ValidationError as error:
        raise Rejected("; ".join(map(_describe, error.errors()[:10]))) from None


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
