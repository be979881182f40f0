"""Requests for the built-in workflows that need no checkout."""

import datetime as dt
from collections.abc import Callable
from typing import Any

# Every chaos stack, and so every offline one, has it.
SAMPLE_LOG = "sources/payments.log"


def trip() -> dict[str, Any]:
    year = max(2030, dt.date.today().year + 1)
    legs = [
        {"origin": "JFK", "destination": "CDG", "date": f"{year}-03-01"},
        {"origin": "CDG", "destination": "HND", "date": f"{year}-03-05", "max_price": 1500},
        {"origin": "HND", "destination": "JFK", "date": f"{year}-03-12"},
    ]
    return {"passenger": "Test Traveller", "legs": legs}


def incident(sources: int = 2) -> dict[str, Any]:
    listed = [{"name": f"copy-{n}", "uri": SAMPLE_LOG} for n in range(1, sources + 1)]
    return {"question": "What failed during the outage?", "sources": listed}


BUILT_IN: dict[str, Callable[[], dict[str, Any]]] = {"trip": trip, "incident": incident}


def waits_for(workflow: str, model: str | None = None) -> dict[str, int]:
    """The built-in backends are consistent at once, and the scripted model has no quota."""
    settle = {"settle_seconds": 0} if workflow in BUILT_IN else {}
    return settle if model else settle | {"throttle_seconds": 0}
