"""The job: change an order's address, book its delivery and charge a fee. All of it, or none."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel

ADDRESS, DELIVERY, CHARGE = "address", "delivery", "charge"


class Job(BaseModel):
    id: str
    order: str
    address: str
    date: str
    card: str
    cents: int


@dataclass(frozen=True)
class Claim:
    """What a run says of itself. One whose process died and never came back is `silent`."""

    status: Literal["done", "failed", "flagged", "silent"]
    left: frozenset[str] = frozenset()
    """What a flagged run tells a person to look at: any of ADDRESS, DELIVERY and CHARGE."""

    @classmethod
    def after_rollback(cls, left: Iterable[str]) -> Self:
        """A clean failure, or a flag if anything may be left."""
        named = frozenset(left)
        return cls("flagged" if named else "failed", named)


Strategy = Callable[[Job], Claim]
