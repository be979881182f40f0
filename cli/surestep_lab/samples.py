"""Requests for the reference workflows that need no checkout."""

import datetime as dt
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


def support() -> dict[str, Any]:
    message = "Please send order A1 to 2 New Street, Shelbyville. Also remove the mug."
    return {"customer_id": "sample", "message": message}
