"""The same workflow with orders to try it on. Only a chaos stack deploys this one.

Each run for the customer "sample" gets new copies of the sample orders, so an example ends the
same way however often it is pasted. A1 in its message becomes, say, A1-48213907, and its
customer becomes sample-48213907.
"""

import re
import secrets
from dataclasses import replace
from decimal import Decimal
from typing import Self

from pydantic import ValidationInfo, model_validator

from surestep_reference.support import orders
from surestep_reference.support import workflow as real

CUSTOMER = "sample"


def _order(customer: str, status: str, **prices: str) -> orders.Order:
    items = {name: {"quantity": 1, "price": Decimal(price)} for name, price in prices.items()}
    charged = sum(map(Decimal, prices.values())) if status == orders.SHIPPED else 0
    return {
        "customer_id": customer,
        "status": status,
        "address": "1 Old Road, Springfield",
        "items": items,
        "refundable": charged,
        "refunds": {},
    }


ORDERS = {
    "A1": _order(CUSTOMER, orders.OPEN, kettle="39.00", mug="8.50", teapot="24.00"),
    "A2": _order(CUSTOMER, orders.SHIPPED, lamp="45.00", desk="320.00"),
    "B1": _order("other", orders.OPEN, chair="85.00", rug="60.00"),
}
NAMED = re.compile(rf"\b({'|'.join(ORDERS)})\b")


def copies(suffix: str) -> list[orders.Order]:
    return [
        order | {"order_id": order_id + suffix, "customer_id": order["customer_id"] + suffix}
        for order_id, order in ORDERS.items()
    ]


class SampleRequest(real.SupportRequest):
    @model_validator(mode="after")
    def _take_copies(self, info: ValidationInfo) -> Self:
        """Only the run's first task gives a context, and it stores the request that this makes."""
        if info.context and self.customer_id == CUSTOMER:
            suffix = f"-{secrets.randbelow(10**8):08}"
            for order in copies(suffix):
                orders.table().put_item(Item=order)
            self.customer_id += suffix
            self.message = NAMED.sub(rf"\g<0>{suffix}", self.message)
        return self


workflow = replace(real.workflow, request=SampleRequest)
