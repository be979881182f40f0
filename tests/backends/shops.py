"""One small shop in each database, with a way round the backend to look at it and to edit it."""

import secrets

import sqlalchemy as sa
from pydantic import BaseModel

from surestep import Context, FencedItems, Workflow, aws_clients, run_here
from surestep.sql import FencedDatabase

A1, PEN = {"id": "A1"}, {"id": "pen"}
ORDER = {"id": "A1", "address": "1 Old Road", "note": "ring twice"}
START = {"orders": [ORDER], "stock": [{"id": "pen", "units": 10}]}
SCHEMA = (
    "CREATE TABLE orders (id text PRIMARY KEY, address text, note text, gift text)",
    "CREATE TABLE stock (id text PRIMARY KEY, units integer)",
    "INSERT INTO orders VALUES ('A1', '1 Old Road', 'ring twice', NULL)",
    "INSERT INTO stock VALUES ('pen', 10)",
)


class SqlShop:
    def __init__(self, url):
        self.url, self.db = url, FencedDatabase(url)
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)
        self.sql(*SCHEMA)
        self.db.create_fence_table()

    def sql(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                result = connection.execute(sa.text(statement))
            return [dict(row) for row in result.mappings()] if result.returns_rows else None

    def rows(self, table):
        rows = self.sql(f"SELECT * FROM {table} ORDER BY id")
        return [{name: value for name, value in row.items() if value is not None} for row in rows]

    def edit(self, table, id, field, value):
        with self.engine.begin() as connection:
            statement = sa.text(f"UPDATE {table} SET {field} = :value WHERE id = :id")
            connection.execute(statement, {"value": value, "id": id})


class DynamoShop:
    def __init__(self):
        self.db = FencedItems("fences")
        for name, keys in {"orders": ["id"], "stock": ["id"], "fences": ["run_id", "step"]}.items():
            aws_clients.client("dynamodb").create_table(
                TableName=name,
                KeySchema=[
                    {"AttributeName": key, "KeyType": kind}
                    for key, kind in zip(keys, ("HASH", "RANGE"), strict=False)
                ],
                AttributeDefinitions=[{"AttributeName": k, "AttributeType": "S"} for k in keys],
                BillingMode="PAY_PER_REQUEST",
            )
            for item in START.get(name, ()):
                aws_clients.table(name).put_item(Item=item)

    def rows(self, table):
        return sorted(aws_clients.table(table).scan()["Items"], key=lambda item: item["id"])

    def edit(self, table, id, field, value):
        item = aws_clients.table(table).get_item(Key={"id": id})["Item"]
        aws_clients.table(table).put_item(Item=item | {field: value})


class MemoryShop:
    def __init__(self, tables):
        self.db, self.tables = FencedItems("fences"), tables
        tables |= {name: [dict(row) for row in rows] for name, rows in START.items()}

    def rows(self, table):
        return sorted(self.tables[table], key=lambda item: item["id"])

    def edit(self, table, id, field, value):
        next(row for row in self.tables[table] if row["id"] == id)[field] = value


def state(shop):
    return {table: shop.rows(table) for table in START}


def units(shop):
    return shop.rows("stock")[0]["units"]


def at(attempt, run="run"):
    return Context(run, 1, attempt, "", None, None)


class Nothing(BaseModel):
    pass


def run(*steps, faults=(), **options):
    workflow = Workflow(name="planned", request=Nothing, steps=lambda _: steps)
    request = {"faults": list(faults)} if faults else {}
    return run_here(
        workflow,
        request,
        run_id=secrets.token_hex(8),
        settle_seconds=0,
        **{"chaos": True} | options,
    )
