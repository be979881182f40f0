"""Receipts kept on the laptop."""

import json
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from pydantic import ValidationError

from surestep.core.receipt import Receipt
from surestep.core.resolution import Resolution
from surestep_cli.problem import Problem

RUNS = Path("runs")

Kept = TypeVar("Kept", Receipt, Resolution)


def kept_path(run_id: str, stack: str | None = None) -> Path:
    """Each stack has its own ids, and so its own folder."""
    return RUNS / quote(stack or "", safe="") / f"{run_id}.json"


def resolution_path(receipt: Path) -> Path:
    """Beside the receipt. No run's id has a dot."""
    return receipt.with_suffix(".resolution.json")


def read_receipt(path: Path) -> Receipt:
    return _read(path, Receipt)


def read_resolution(receipt: Path) -> Resolution | None:
    path = resolution_path(receipt)
    return _read(path, Resolution) if path.exists() else None


def _read(path: Path, kind: type[Kept]) -> Kept:
    problem = f"{path} is not a {kind.__name__.lower()}"
    try:
        return kind.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise Problem(f"{problem}: {where} {first['msg'].lower()}.") from None
    except ValueError as error:
        raise Problem(f"{problem}: {error}.") from None
