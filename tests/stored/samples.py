"""Copies all that the stack of project/ stores into a sample, and a sample back into the stack.

A sample has the items of each table as DynamoDB gives them, and the text of each object in S3.
The names that differ in each deployment are written as <MembersTable>, <PlannedMachine> and so on.
"""

import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from surestep_cli.local.stack import LocalStack
from surestep_cli.local.synth import Project

HERE = Path(__file__).parent
AL = {"id": "al", "name": "Al", "tier": "basic", "points": 10, "locker": "A1"}


def offline_club():
    waits = {"settle_seconds": 0, "throttle_seconds": 0}
    return LocalStack(Project(HERE / "project"), waits=waits)


def calls(*made):
    """A message that has the scripted model make these calls for Al."""
    return json.dumps([{"call": tool, "member_id": "al", **given} for tool, given in made])


class Storage:
    def __init__(self, stack):
        self.stack, self.dynamodb, self.s3 = stack, stack.client("dynamodb"), stack.client("s3")
        self.tables = {
            f"{n}Table": stack.outputs[f"{n}Table"] for n in ("Members", "Notes", "Fences")
        }
        self.tables["Ledger"], self.bucket = stack.ledger_table("desk").name, stack.bucket("desk")
        self.names = self.tables | {"Bucket": self.bucket}
        for workflow in stack.workflows:
            self.names[f"{workflow.title()}Machine"] = stack.machine(workflow).rpartition(":")[2]

    def table(self, name):
        return self.stack.session.resource("dynamodb").Table(self.tables[name])

    @property
    def al(self):
        return self.table("MembersTable").get_item(Key={"id": "al"})["Item"]

    def items(self, name):
        return self.dynamodb.scan(TableName=self.tables[name])["Items"]

    def objects(self):
        listed = self.s3.list_objects_v2(Bucket=self.bucket).get("Contents", [])
        return [one["Key"] for one in listed]

    def text(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read().decode()

    def empty(self):
        for name, table in self.tables.items():
            keys = [key["AttributeName"] for key in self.table(name).key_schema]
            for item in self.items(name):
                self.dynamodb.delete_item(TableName=table, Key={key: item[key] for key in keys})
        for key in self.objects():
            self.s3.delete_object(Bucket=self.bucket, Key=key)

    def sample(self):
        sample = {"day": str(datetime.now(UTC).date())}
        sample["tables"] = {name: self.items(name) for name in self.tables}
        sample["objects"] = [
            {
                "Key": key,
                "Metadata": self.s3.head_object(Bucket=self.bucket, Key=key)["Metadata"],
                "Body": self.text(key),
            }
            for key in self.objects()
        ]
        return sample

    def without_names(self, text):
        for name, physical in self.names.items():
            text = text.replace(physical, f"<{name}>")
        return text

    def restore(self, path):
        """Have the stack hold this sample and nothing else, and return the sample.

        Whatever today's date is, the sample was stored yesterday and its question has not expired.
        """
        text = (HERE / path).read_text(encoding="utf-8")
        for name, physical in self.names.items():
            text = text.replace(f"<{name}>", physical)
        stored, today = date.fromisoformat(json.loads(text)["day"]), datetime.now(UTC).date()
        text = text.replace(f"{stored}T", "<Stored>")
        text = text.replace(f"{stored + timedelta(1)}T", f"{today + timedelta(2)}T")
        sample = json.loads(text.replace("<Stored>", f"{today - timedelta(1)}T"))
        self.empty()
        for name, items in sample["tables"].items():
            for item in items:
                self.dynamodb.put_item(TableName=self.tables[name], Item=item)
        for one in sample["objects"]:
            self.s3.put_object(Bucket=self.bucket, **one | {"Body": one["Body"].encode()})
        return sample
