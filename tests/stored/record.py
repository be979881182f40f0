"""Stores a new set of samples with today's code, in a folder of the given name:

PYTHONPATH=tests bash .ci/postgres .venv/bin/python -m stored.record 3
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from backends import postgres
from backends.shops import A1, PEN, START, DynamoShop, SqlShop, at
from batch.batches import Batch
from ledger.test_lasting_runs import once_it_has_written
from stored.samples import AL, HERE, Storage, calls, offline_club
from support import eventually, fault
from surestep import GONE, Add, Client, Delete, FencedTable, Insert, Update, aws_clients

TIER, SPEND = ("set_tier", {"tier": "gold"}), ("spend", {"points": 3})
RENAME, BAN = ("rename", {"name": "Bo"}), ("ban", {})
LOCKER = ("give_locker", {"locker": "B2"})
THREE = ["note", "set_tier", "spend"]

ENDED = {
    "planned-verified": {"steps": THREE},
    "planned-retried": {"steps": THREE, "faults": [fault("silent_drop", n) for n in (1, 2)]},
    "planned-rolled-back": {"steps": [*THREE, "ban"]},
    "planned-needs-attention": {"steps": ["rename", "ban"]},
    "planned-rejected": {"steps": []},
    "planned-approved": {"steps": ["give_locker"]},
    "desk-verified": {"message": calls(TIER, SPEND)},
    "desk-rolled-back": {"message": calls(TIER, SPEND, BAN)},
    "desk-needs-attention": {"message": calls(RENAME, BAN)},
    "desk-declined": {"message": calls(LOCKER)},
}
# Each is copied just before this task of this step. A second number skips that many such tasks.
OPEN = {
    "planned-open-prepared": ({"steps": THREE}, "execute", 2),
    "planned-open-sent": ({"steps": THREE}, "read_back", 3),
    "planned-open-crashed": ({"steps": THREE, "faults": [fault("crash", 2)]}, "read_back", 2),
    "planned-open-undoing": ({"steps": [*THREE, "ban"]}, "read_undo_back", 2, 1),
    "planned-open-without-undo": ({"steps": ["rename"]}, "read_back", 1),
    "desk-open-sent": ({"message": calls(SPEND, TIER)}, "read_back", 2),
}
WAITING = {
    "planned-waiting": {"steps": ["set_tier", "give_locker"]},
    "desk-waiting": {"message": calls(TIER, LOCKER)},
}


class Recorder(Storage):
    def __init__(self, stack, folder):
        super().__init__(stack)
        self.folder, self.client = folder, Client.of(stack)

    def begin(self):
        self.empty()
        self.table("MembersTable").put_item(Item=AL)

    def save(self, name, sample):
        """With a line for each item and object."""
        text = json.dumps(sample, ensure_ascii=False)
        for items in (*sample["tables"].values(), sample.get("objects", [])):
            for item in (json.dumps(item, ensure_ascii=False) for item in items):
                text = text.replace(item, f"\n{item}")
        text = self.without_names(text).replace(" \n", "\n")
        (self.folder / f"{name}.json").write_text(f"{text}\n", encoding="utf-8")

    def run(self, name, request, task, step=None, earlier=0):
        """Run it to its end. Returns the event of that task, and what was stored by then."""
        seen = []

        def look(function, event, proceed):
            if event.get("task") == task and step in (None, event["cursor"]["step"]):
                seen.append((event, self.sample()))
            return proceed()

        self.begin()
        with self.stack.intercept(look):
            self.stack.run(name.partition("-")[0], request, name, lambda _: "approved" in name)
        return seen[earlier]

    def record_runs(self):
        for name, request in ENDED.items():
            event, _ = self.run(name, request, "write_receipt")
            self.save(name, self.sample() | {"last_event": event})
        for name, moment in OPEN.items():
            self.save(name, self.run(name, *moment)[1])

        self.run("planned-resolved", ENDED["planned-needs-attention"], "write_receipt")
        self.client.resolve("planned-resolved", note="Bo is the name that they wanted.")
        self.save("planned-resolved", self.sample())

        for name, request in WAITING.items():
            self.begin()
            run = self.client.start(name.partition("-")[0], request, name)
            eventually(lambda: self.client.runs(status="waiting").runs)
            history = self.stack.history(run.workflow, name)
            states = filter(None, (event.get("stateEnteredEventDetails") for event in history))
            cursor = [json.loads(one["input"]) for one in states if one["name"] == "Prepare"][-1]
            self.save(name, self.sample() | {"request": request, "cursor": cursor})
            self.client.decline(run, self.client.question(run))
            self.client.wait(run)

    def record_batch(self):
        self.begin()
        requests = [{"steps": ["spend"]}, {"steps": ["ban"]}, {"steps": []}, 7]
        batch = Batch(self.stack, "may", requests, "planned")
        batch.run()
        self.save("batch", self.sample() | {"requests": requests})

    def record_fences(self):
        with tempfile.TemporaryDirectory() as folder:
            fence(SqlShop(f"sqlite:///{folder}/shop.db").db)
            with closing(sqlite3.connect(f"{folder}/shop.db")) as database:
                dump = "".join(f"{line}\n" for line in database.iterdump())
        (self.folder / "fences.sql").write_text(dump, encoding="utf-8")

        fence(DynamoShop().db)
        table = FencedTable("fences")
        table.write(at(2, "table-written"), {"text": "Welcome."})
        table.undo(at(2, "table-undone"))
        scan = aws_clients.client("dynamodb").scan
        tables = {name: scan(TableName=name)["Items"] for name in ("orders", "stock", "fences")}
        self.save("fences", {"tables": tables})


def record_sqlite_store(folder):
    """A run that is closed, and one whose process died just after its first write."""
    with tempfile.TemporaryDirectory() as scratch:
        shop = once_it_has_written(Path(scratch), lambda shop: shop.run("Oslo", "Rome"))
        shop.run(run_id="empty")
        with closing(sqlite3.connect(shop.log.with_name("runs.db"))) as database:
            lines = list(database.iterdump())
            for name in ("application_id", "user_version"):
                lines.append(f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};")
    (folder / "store.sql").write_text("\n".join([*lines, ""]), encoding="utf-8")


def record_postgres_fences(folder):
    """Its journals hold PostgreSQL's own text for each value."""
    with postgres.new_database() as url:
        fence((shop := SqlShop(url)).db)
        tables = {name: shop.sql(f"SELECT * FROM {name}") for name in (*START, "surestep_fences")}
    text = json.dumps(tables, indent=1, default=str)
    (folder / "fences-postgres.json").write_text(f"{text}\n", encoding="utf-8")


def fence(db):
    """A row in each state, and each kind of change in a journal."""
    db.write(
        at(2, "written"),
        Add("stock", PEN, {"units": -2}),
        Update("orders", A1, {"gift": "yes", "note": GONE}),
        Insert("orders", {"id": "B1"}, {"address": "3 High Street"}),
    )
    db.write(at(1, "inserted"), Insert("stock", {"id": "ink"}, {"units": 4}))
    db.write(at(1, "deleted"), Delete("stock", {"id": "ink"}))
    db.close(at(2, "closed"))
    db.write(at(1, "undone"), Add("stock", PEN, {"units": -5}))
    db.undo(at(1000, "undone"))


if __name__ == "__main__":
    folder = HERE / sys.argv[1]
    folder.mkdir()
    record_postgres_fences(folder)
    record_sqlite_store(folder)
    with offline_club() as stack:
        recorder = Recorder(stack, folder)
        recorder.record_fences()
        recorder.record_runs()
        recorder.record_batch()
