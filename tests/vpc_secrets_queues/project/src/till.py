"""Adds a sale to a till's total, so that a second run would show. It is careless with secrets."""

import hashlib
import logging
import os
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel

from surestep import CodeStep, Refused, Verdict, Workflow, aws_clients, secret


class Sale(BaseModel):
    till_id: str
    cents: int = 100
    trouble: Literal["", "raises", "refuses", "unreadable", "needs_card_key"] = ""


def tills():
    return aws_clients.table(os.environ["TILLS_TABLE"])


def login():
    """Shows which secret a function had, without showing the secret."""
    has_one = os.environ.get("SURESTEP_WORKFLOW_NAME") != "in_order"
    return hashlib.sha256(secret("database_url").encode()).hexdigest() if has_one else ""


def cannot_connect():
    url = secret("database_url")
    return f"could not connect to {url} (password {urlsplit(url).password!r})"


class Ring(CodeStep):
    irreversible = True

    def __init__(self, sale):
        self.sale = sale

    def write(self, ctx):
        if self.sale.trouble == "raises":
            logging.getLogger("driver").warning("retrying: %s", cannot_connect())
            raise ConnectionError("gave up") from OSError(cannot_connect())
        if self.sale.trouble == "refuses":
            raise Refused(cannot_connect(), final=True)
        if self.sale.trouble == "needs_card_key":
            secret("card_key")
        tills().update_item(
            Key={"till_id": self.sale.till_id},
            UpdateExpression="ADD cents :cents, sales :sale SET writer = :login",
            ExpressionAttributeValues={
                ":cents": self.sale.cents,
                ":sale": {ctx.key},
                ":login": login(),
            },
        )

    def read_back(self, ctx):
        if self.sale.trouble == "unreadable":
            return Verdict.unknown(cannot_connect())
        row = tills().get_item(Key={"till_id": self.sale.till_id}, ConsistentRead=True)
        if ctx.key in row.get("Item", {}).get("sales", ()):
            return Verdict.matches({"reader": login()})
        return Verdict.absent()


def steps(sale):
    if sale.cents < 0:
        raise ValueError(f"{sale.till_id} cannot take a negative sale")
    return [Ring(sale)]


till = Workflow(name="till", request=Sale, steps=steps)
in_order = Workflow(name="in_order", request=Sale, steps=steps)
