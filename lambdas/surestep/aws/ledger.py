"""The run ledger in DynamoDB. IAM separates its writers by partition key:

run#ID     the run and its verdicts      recorder and verifier
work#ID    attempts and their sends      executor; the verifier only seals them
undo#ID    undos that are announced      undoer; the verifier only seals them
agent#ID   an agent's stretches          agent
hold#ID    the run that holds a record   verifier (see holds.py)
"""

import json
from collections.abc import Collection
from datetime import datetime
from itertools import count, takewhile
from typing import Any
from uuid import uuid4

from boto3.dynamodb.conditions import Key
from pydantic_core import to_json

from surestep import aws_clients
from surestep.aws import format1, run_index
from surestep.aws.run_index import RESOLVED, RUNNING, shelf
from surestep.core.records import (
    AttemptRecord,
    Intent,
    Reading,
    Report,
    RunRecord,
    Send,
    StepRecord,
    Stretch,
)
from surestep.core.rules import REFUSALS
from surestep.core.terms import Answer, Choice, StepOutcome
from surestep.engine.ledger import AttemptId

OPEN_INDEX = "open"

Item = dict[str, Any]


class DynamoLedger:
    def __init__(self, table: Any) -> None:
        self.table = table

    def open_run(self, run: RunRecord) -> RunRecord:
        item = _run_key(run.run_id) | run.model_dump(mode="json", exclude_none=True)
        # Every task loads it, and the SDK takes far longer over a nested attribute than over text.
        item["plan"] = to_json(run.plan).decode()
        item |= {
            "workflow": shelf(run.workflow, RUNNING),
            "started": run_index.sortable(run.started),
        }
        if aws_clients.put_if(
            self.table, Item=item, ConditionExpression="attribute_not_exists(pk)"
        ):
            return run
        return _run(self._get(_run_key(run.run_id)))

    def find_run(self, run_id: str) -> RunRecord | None:
        item = self._get(_run_key(run_id))
        return _run(item) if item else None

    def choose(self, run_id: str, choice: Choice, reason: str, step: int = 0) -> None:
        aws_clients.update_if(
            self.table,
            Key=_run_key(run_id),
            UpdateExpression="SET decision = :decision, reason = :reason, failed_step = :step",
            ConditionExpression="attribute_exists(pk) AND attribute_not_exists(decision)",
            ExpressionAttributeValues={":decision": choice.value, ":reason": reason, ":step": step},
        )

    def close(self, run_id: str, status: str, named: Collection[str] = ()) -> None:
        if not (run := self.find_run(run_id)):
            return
        values = {":named": list(named), ":how": status, ":shelf": shelf(run.workflow, status)}
        aws_clients.update_if(
            self.table,
            Key=_run_key(run_id),
            UpdateExpression="SET #named = :named, #status = :how, workflow = :shelf "
            "REMOVE open_workflow, question",
            ConditionExpression="attribute_exists(open_workflow)",
            ExpressionAttributeNames={"#named": "named", "#status": "status"},
            ExpressionAttributeValues=values,
        )

    def resolve(self, run_id: str) -> None:
        if not (run := self.find_run(run_id)):
            return
        self.table.update_item(
            Key=_run_key(run_id),
            UpdateExpression="SET resolved = :yes, workflow = :shelf REMOVE #named",
            ExpressionAttributeNames={"#named": "named"},
            ExpressionAttributeValues={":yes": True, ":shelf": shelf(run.workflow, RESOLVED)},
        )

    def stretches(self, run_id: str) -> list[Stretch]:
        items = self._query(f"agent#{run_id}", "stretch#")
        return [Stretch.model_validate_json(item["stretch"]) for item in items]

    def add_stretch(self, run_id: str, stretch: Stretch) -> None:
        key = {"pk": f"agent#{run_id}", "sk": f"stretch#{stretch.number:04}"}
        self._set(key, "stretch = if_not_exists(stretch, :it)", it=stretch.model_dump_json())

    def fix_intent(self, run_id: str, step: int, intent: Intent) -> Intent:
        first = "intent = if_not_exists(intent, :it), step = :step"
        item = self._set(_step_key(run_id, step), first, it=intent.model_dump_json(), step=step)
        return Intent.model_validate_json(item["intent"])

    def fix_end(self, run_id: str, step: int, ended: StepOutcome) -> None:
        first = "ended = if_not_exists(ended, :it), step = :step"
        self._set(_step_key(run_id, step), first, it=ended.value, step=step)

    def open_runs(self, workflow: str) -> list[str]:
        """From an index, so it may lag: read each run before acting on it."""
        items = aws_clients.query_all(
            self.table,
            IndexName=OPEN_INDEX,
            KeyConditionExpression=Key("open_workflow").eq(workflow),
        )
        return [item["pk"].removeprefix("run#") for item in items]

    def step(self, run_id: str, step: int) -> StepRecord:
        return _step(self._get(_step_key(run_id, step)) or {"step": step})

    def steps(self, run_id: str) -> dict[int, StepRecord]:
        return {record.step: record for record in map(_step, self._query(f"run#{run_id}", "step#"))}

    def add_reading(self, run_id: str, step: int, reading: Reading) -> None:
        self._append(_step_key(run_id, step), "readings", reading.model_dump_json(), step=step)

    def begin(self, which: AttemptId, now: datetime) -> AttemptRecord:
        return self._touch(which, started=now.isoformat())

    def seal(self, which: AttemptId, task_error: str = "") -> AttemptRecord:
        return self._touch(which, sealed=True, task_error=task_error)

    def attempts(self, run_id: str, step: int | None = None) -> list[AttemptRecord]:
        prefix = "attempt#" if step is None else f"attempt#{step:04}#"
        return list(map(_attempt, self._query(f"work#{run_id}", prefix)))

    def add_report(self, which: AttemptId, report: Report) -> None:
        self._append(_attempt_key(which), "reports", report.model_dump_json())
        if report.usage.tokens:
            total = "tokens = if_not_exists(tokens, :none) + :more"
            self._set_once(_tokens_key(which[0]), [total], none=0, more=report.usage.tokens)

    def tokens(self, run_id: str) -> int:
        return int(self._get(_tokens_key(run_id)).get("tokens", 0))

    def announce(self, which: AttemptId, number: int, send: Send) -> bool:
        free = f"attribute_not_exists(sealed) AND attribute_not_exists(send{number})"
        return self._take(_attempt_key(which), f"send{number}", send.model_dump_json(), free)

    def answer(self, which: AttemptId, number: int, answer: Answer) -> None:
        if answer not in REFUSALS:
            self._set(_attempt_key(which), f"answer{number} = :answer", answer=answer.value)
            return
        aws_clients.update_if(
            self.table,
            Key=_attempt_key(which),
            UpdateExpression=f"SET answer{number} = :answer",
            ConditionExpression="attribute_not_exists(sealed)",
            ExpressionAttributeValues={":answer": answer.value},
        )

    def announce_undo(self, which: AttemptId, number: int) -> bool:
        key = _undo_key(which, number)
        return self._take(key, "answer", Answer.NONE.value, "attribute_not_exists(answer)")

    def answer_undo(self, which: AttemptId, number: int, answer: Answer) -> None:
        self._set(_undo_key(which, number), "answer = :answer", answer=answer.value)

    def undos(self, which: AttemptId) -> list[Answer]:
        key = _undo_key(which, 0)
        tries = self._query(key["pk"], key["sk"].rpartition("#")[0])
        return [Answer(item["answer"]) for item in tries]

    def seal_undo(self, which: AttemptId, number: int) -> list[Answer]:
        key = _undo_key(which, number)
        self._set(key, "answer = if_not_exists(answer, :never)", never=Answer.NOT_RUN.value)
        return self.undos(which)

    def _get(self, key: dict[str, str]) -> Item:
        return dict(self.table.get_item(Key=key, ConsistentRead=True).get("Item", {}))

    def _query(self, partition: str, prefix: str) -> list[Item]:
        condition = Key("pk").eq(partition) & Key("sk").begins_with(prefix)
        return aws_clients.query_all(
            self.table, KeyConditionExpression=condition, ConsistentRead=True
        )

    def _set(self, key: dict[str, str], assignments: str, **values: Any) -> Item:
        reply = self.table.update_item(
            Key=key,
            UpdateExpression=f"SET {assignments}",
            ExpressionAttributeValues={f":{name}": value for name, value in values.items()},
            ReturnValues="ALL_NEW",
        )
        return dict(reply["Attributes"])

    def _take(self, key: dict[str, str], name: str, value: str, free: str) -> bool:
        """Only one caller can win. The token lets the SDK's own retry of this call win again."""
        return aws_clients.update_if(
            self.table,
            Key=key,
            UpdateExpression=f"SET {name} = :value, taker = :token",
            ConditionExpression=f"({free}) OR taker = :token",
            ExpressionAttributeValues={":value": value, ":token": uuid4().hex},
        )

    def _append(self, key: dict[str, str], name: str, value: Any, **fields: int) -> None:
        sets = [f"{name} = list_append(if_not_exists({name}, :none), :one)"]
        self._set_once(key, sets + [f"{f} = :{f}" for f in fields], none=[], one=[value], **fields)

    def _set_once(self, key: dict[str, str], sets: list[str], **values: Any) -> None:
        """The SDK sends an update again when its reply is lost. The mark makes that a no-op."""
        mark = uuid4().hex[:12]
        values |= {"mark": mark, "marks": {mark}}
        aws_clients.update_if(
            self.table,
            Key=key,
            UpdateExpression=f"SET {', '.join(sets)} ADD marks :marks",
            ConditionExpression="NOT contains(marks, :mark)",
            ExpressionAttributeValues={f":{name}": value for name, value in values.items()},
        )

    def _touch(self, which: AttemptId, **fields: Any) -> AttemptRecord:
        """Create the attempt if need be, and set the fields that it does not have yet."""
        fields |= {"step": which[1], "attempt": which[2]}
        assignments = ", ".join(f"{name} = if_not_exists({name}, :{name})" for name in fields)
        return _attempt(self._set(_attempt_key(which), assignments, **fields))


def _run(item: Item) -> RunRecord:
    item = item | {"workflow": run_index.workflow_of(item)}
    if item["format"] == 1:
        return RunRecord.model_validate(format1.run(item))
    return RunRecord.model_validate(item | {"plan": json.loads(item["plan"])})


def _step(item: Item) -> StepRecord:
    readings = [format1.reading(json.loads(text)) for text in item.get("readings", [])]
    parsed = {"readings": readings, "intent": json.loads(item.get("intent", "null"))}
    return StepRecord.model_validate(item | parsed, context={"stored": True})


def _attempt(item: Item) -> AttemptRecord:
    sends = [
        json.loads(item[f"send{n}"]) | {"answer": item.get(f"answer{n}", Answer.NONE)}
        for n in takewhile(lambda n: f"send{n}" in item, count(1))
    ]
    reports = list(map(json.loads, item.get("reports", [])))
    parsed = {"reports": reports, "sends": sends or format1.sends(item)}
    return AttemptRecord.model_validate(item | parsed)


def _run_key(run_id: str) -> dict[str, str]:
    return {"pk": f"run#{run_id}", "sk": "run"}


def _step_key(run_id: str, step: int) -> dict[str, str]:
    return {"pk": f"run#{run_id}", "sk": f"step#{step:04}"}


def _attempt_key(which: AttemptId) -> dict[str, str]:
    run_id, step, attempt = which
    return {"pk": f"work#{run_id}", "sk": f"attempt#{step:04}#{attempt:04}"}


def _undo_key(which: AttemptId, number: int) -> dict[str, str]:
    run_id, step, attempt = which
    return {"pk": f"undo#{run_id}", "sk": f"{step:04}#{attempt:04}#{number:04}"}


def _tokens_key(run_id: str) -> dict[str, str]:
    return {"pk": f"work#{run_id}", "sk": "tokens"}
