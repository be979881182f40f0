"""Grades a support run from the orders table itself. It shares no code with the verifier."""

from collections.abc import Iterable
from copy import deepcopy
from decimal import Decimal
from typing import Any

from surestep.ledger.dynamodb import ledger_in
from surestep_cli.local.stack import LocalStack
from surestep_lab.grader import rows
from surestep_reference.support import sample

Shop = dict[str, dict[str, Any]]
"""One run's copies of the sample orders, by their names in the sample."""

Wish = tuple[str, str, Any]
"""A tool, an order's name in the sample, and the address, item or dollars."""


def suffix_of(stack: LocalStack, run_id: str) -> str:
    """What the run added to the ids of its copies."""
    name = stack.function("verifier", "support").environment["SURESTEP_LEDGER"]
    run = ledger_in(stack.session.resource("dynamodb").Table(name)).find_run(run_id)
    assert run
    customer = sample.SampleRequest.model_validate_json(run.request).customer_id
    return customer.removeprefix(sample.CUSTOMER)


def found(stack: LocalStack, suffix: str) -> Shop:
    table = stack.outputs["OrdersTableName"]
    return {n: _plain(rows(stack, table, "order_id", n + suffix)[0]) for n in sample.ORDERS}


def after(wishes: Iterable[Wish] = ()) -> Shop:
    """The sample orders once exactly these things are done."""
    shop = {name: _plain(deepcopy(order)) for name, order in sample.ORDERS.items()}
    for tool, name, value in wishes:
        order = shop[name]
        if tool == "change_address":
            order["address"] = value
        elif tool == "cancel_order":
            order["status"] = "cancelled"
        elif tool == "remove_item":
            order["items"].pop(value, None)
        else:
            order["refunds"] = sorted([*order["refunds"], Decimal(str(value))])
            order["refundable"] -= Decimal(str(value))
    return shop


def as_wish(tool: str, arguments: dict[str, Any]) -> Wish:
    """Of a call that a receipt lists."""
    values = [value for name, value in arguments.items() if name != "order_id"]
    return tool, arguments["order_id"].partition("-")[0], values[0] if values else None


def _plain(order: dict[str, Any]) -> dict[str, Any]:
    kept = {field: order[field] for field in ("status", "address", "items", "refundable")}
    return kept | {"refunds": sorted(dollars for dollars in order["refunds"].values() if dollars)}
