"""Receipts kept on the laptop."""

import json
from pathlib import Path
from urllib.parse import quote

from pydantic import ValidationError

from surestep.core.receipt import Receipt
from surestep_cli.problem import Problem

RUNS = Path("runs")


def kept_path(run_id: str, stack: str | None = None) -> Path:
    """Each stack has its own ids, and so its own folder."""
    return RUNS / quote(stack or "", safe="") / f"{run_id}.json"


def read_receipt(path: Path) -> Receipt:
    try:
        return Receipt.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise Problem(f"{path} is not a receipt: {where} {first['msg'].lower()}.") from None
    except ValueError as error:
        raise Problem(f"{path} is not a receipt: {error}.") from None
