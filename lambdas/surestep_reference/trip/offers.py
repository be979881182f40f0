"""The offers that a step's searches returned. A booking is copied from one, and checked
against all of them."""

import datetime as dt
import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice, takewhile

from surestep import Context
from surestep.payloads import PAYLOADS
from surestep_reference.trip.fares import Offer

Listed = dict[str, Offer]
"""Offers by their ids."""


def keep(ctx: Context, offers: Sequence[Offer]) -> Listed:
    """Store one search's offers, and return them with the cheapest first."""
    ranked = sorted(offers, key=lambda offer: offer.price)
    body = "\n".join(offer.model_dump_json() for offer in ranked).encode()
    search = hashlib.sha256(body).hexdigest()[:8]
    ctx.s3().put_object(Bucket=ctx.bucket, Key=_folder(ctx) + search, Body=body)
    return {f"{search}-{index}": offer for index, offer in enumerate(ranked)}


def find(ctx: Context, offer_id: str) -> Offer | None:
    """The offer with this id, if a search of this step returned it."""
    parts = re.fullmatch(r"([0-9a-f]{8})-([0-9]{1,9})", offer_id.strip())
    if not parts or parts[1] not in searches(ctx):
        return None
    line = next(islice(_lines(ctx, parts[1]), int(parts[2]), None), None)
    return Offer.model_validate_json(line) if line else None


def cheapest(
    ctx: Context, route: tuple[str, str, dt.date], currency: str, at: dt.datetime
) -> Listed:
    """The offers that tie for the lowest price in one currency, of those still valid at a time."""
    lowest: Listed = {}
    for search in searches(ctx):
        # A search is about one route, so its first offer says whether to read on.
        listed = takewhile(lambda pair: pair[1].route == route, _read(ctx, search))
        for offer_id, offer in listed:
            if offer.currency != currency or offer.has_expired(at):
                continue
            price = next((best.price for best in lowest.values()), offer.price)
            if offer.price > price:
                break
            lowest = (lowest if offer.price == price else {}) | {offer_id: offer}
    return lowest


def searches(ctx: Context) -> list[str]:
    listing = ctx.s3().list_objects_v2(Bucket=ctx.bucket, Prefix=_folder(ctx))
    if listing["IsTruncated"]:
        raise OverflowError("One step has made over a thousand different searches.")
    return [found["Key"].removeprefix(_folder(ctx)) for found in listing.get("Contents", [])]


def _read(ctx: Context, search: str) -> Iterator[tuple[str, Offer]]:
    for index, line in enumerate(_lines(ctx, search)):
        yield f"{search}-{index}", Offer.model_validate_json(line)


def _lines(ctx: Context, search: str) -> Iterator[bytes]:
    reply = ctx.s3().get_object(Bucket=ctx.bucket, Key=_folder(ctx) + search)
    with closing(reply["Body"]) as body:
        yield from body.iter_lines(1 << 16)


def _folder(ctx: Context) -> str:
    return f"{PAYLOADS}{ctx.run_id}/offers/{ctx.step}/"
