"""A FencedTable that is kept in memory, and what it stores."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal

from backends.shops import at
from core.shop import run
from surestep import CodeStep, FencedTable


def refund_step(**more):
    table = FencedTable("refunds")

    @dataclass
    class Refund(CodeStep):
        cents: int

        fenced = True

        def write(self, ctx):
            table.write(ctx, {"cents": self.cents, **more})

        def read_back(self, ctx):
            return table.verdict(ctx, lambda row: [] if row["cents"] == self.cents else ["wrong"])

        def undo(self, ctx):
            table.undo(ctx)

    return Refund


def test_a_fenced_table_can_be_kept_in_memory():
    with FencedTable.in_memory() as tables:
        first = run(refund_step(), run_id="same")
        other_deployments = run(refund_step(), cents=(500, 7), run_id="same")

    assert (first.status, other_deployments.status) == ("verified", "failed")
    assert [(row["cents"], row["status"]) for row in tables["refunds"]] == [
        (Decimal(500), "confirmed")
    ]


def test_a_fenced_table_refuses_a_status_that_it_would_overwrite():
    with FencedTable.in_memory() as tables:
        receipt = run(refund_step(status="pending"))

    assert (receipt.status, "rename that field" in receipt.reason) == ("failed", True)
    assert [row for row in tables["refunds"] if row["status"] != "cancelled"] == []


def test_a_table_in_memory_is_seen_from_another_thread():
    table = FencedTable("seats")
    with FencedTable.in_memory() as tables, ThreadPoolExecutor() as pool:
        pool.submit(table.write, at(1), {"email": "a@example.com"}).result()

    assert [row["email"] for row in tables["seats"]] == ["a@example.com"]


def test_evidence_holds_all_that_dynamodb_can():
    record = {"tags": {"b", "a"}, "photo": b"\xff", "exact": Decimal("0.12345678901234567891")}

    assert FencedTable("seats").evidence(record | {"price": Decimal("1.5")}) == {
        "tags": ["a", "b"],
        "photo": "/w==",
        "exact": "0.12345678901234567891",
        "price": 1.5,
    }
