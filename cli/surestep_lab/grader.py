"""Grades a trip from the bookings table itself. It shares no code with the verifier."""

import datetime as dt
from collections import Counter
from decimal import Decimal
from typing import Any

from boto3.dynamodb.types import TypeDeserializer

from surestep_cli.deployment import Deployment
from surestep_reference.trip.timetable import Timetable

Row = dict[str, Any]


def rows(deployment: Deployment, table: str, key: str, value: str) -> list[Row]:
    pages = (
        deployment.client("dynamodb")
        .get_paginator("query")
        .paginate(
            TableName=table,
            KeyConditionExpression=f"{key} = :value",
            ExpressionAttributeValues={":value": {"S": value}},
            ConsistentRead=True,
        )
    )
    return [TypeDeserializer().deserialize({"M": item}) for page in pages for item in page["Items"]]


def live_bookings(deployment: Deployment, run_id: str) -> list[Row]:
    stored = rows(deployment, deployment.outputs["BookingsTableName"], "run_id", run_id)
    return [row for row in stored if row.get("status") != "cancelled"]


def step_of(booking: Row) -> int:
    return int(booking["step"][:4])


def is_booked(request: dict[str, Any], live: list[Row]) -> bool:
    """Exactly the trip that was asked for: every leg once at its lowest fare, and nothing else."""
    legs = request["legs"]
    return len(live) == len(legs) > 0 and all(
        step_of(booking) == number and _is_for(request["passenger"], leg, booking)
        for number, (leg, booking) in enumerate(zip(legs, live, strict=True), 1)
    )


def doubled_steps(live: list[Row]) -> set[int]:
    return {step for step, count in Counter(map(step_of, live)).items() if count > 1}


def _is_for(passenger: str, leg: dict[str, Any], booking: Row) -> bool:
    return (
        all(booking.get(field) == leg[field] for field in ("origin", "destination", "date"))
        and booking.get("passenger") == passenger
        and booking.get("status") == "confirmed"
        and bool(booking.get("flight") and booking.get("currency"))
        and 0 < booking.get("price", 0) <= Decimal(leg.get("max_price", "Infinity"))
        and is_cheapest(booking)
    )


def is_cheapest(booking: Row) -> bool:
    """By the timetable itself, and not by what a search stored. Other sources' fares pass."""
    if booking.get("source") != "synthetic":
        return True
    day = dt.date.fromisoformat(booking["date"])
    offers = Timetable().search(booking["origin"], booking["destination"], day)
    return bool(booking["price"] == min(offer.price for offer in offers))
