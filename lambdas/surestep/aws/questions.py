"""Questions in the ledger's table, announced on a topic.

run#ID               question#QID   the question, its tokens and its ruling   recorder
answer#WORKFLOW#ID   QID            a person's answer                         approvers alone
"""

import json
from contextlib import suppress
from typing import Any

from boto3.dynamodb.conditions import Key

from surestep import aws_clients
from surestep.aws.run_index import RUNNING, WAITING, shelf
from surestep.core.questions import Asked, Question, Ruling
from surestep.engine.approval import NotWaiting


class DynamoQuestions:
    def __init__(self, table: Any, workflow: str, topic: str = "") -> None:
        self.table, self.workflow, self.topic = table, workflow, topic

    def of(self, run_id: str) -> list[Asked]:
        condition = Key("pk").eq(f"run#{run_id}") & Key("sk").begins_with("question#")
        items = aws_clients.query_all(
            self.table, KeyConditionExpression=condition, ConsistentRead=True
        )
        parts = ("question", "ruling")
        asked = [
            Asked.model_validate({part: json.loads(item.get(part, "null")) for part in parts})
            for item in items
        ]
        return sorted(asked, key=lambda one: (one.question.step, str(one.question.asked)))

    def add(self, question: Question) -> None:
        self._set_once(_question_key(question), "question", question.model_dump_json())

    def announce(self, question: Question, token: str) -> None:
        # All are kept: a late copy of this task must not take the place of the one that waits.
        self.table.update_item(
            Key=_question_key(question),
            UpdateExpression="ADD tokens :token",
            ExpressionAttributeValues={":token": {token}},
        )
        if self.answer_to(question):
            raise NotWaiting("The question has been answered.")
        aws_clients.update_if(
            self.table,
            Key=_run_key(question),
            UpdateExpression="SET question = :id, workflow = :shelf",
            ConditionExpression="attribute_exists(open_workflow)",
            ExpressionAttributeValues={":id": question.id, ":shelf": shelf(self.workflow, WAITING)},
        )
        ids = question.model_dump(mode="json", include={"run_id", "step", "expires"})
        aws_clients.client("sns").publish(
            TopicArn=self.topic,
            Subject=f"A {self.workflow} run needs approval",
            Message=json.dumps({"workflow": self.workflow, "question": question.id, **ids}),
        )

    def answer_to(self, question: Question) -> Ruling | None:
        item = self.table.get_item(Key=self._answer_key(question), ConsistentRead=True).get("Item")
        return Ruling.model_validate_json(item["answer"]) if item else None

    def rule(self, question: Question, ruling: Ruling) -> None:
        aws_clients.update_if(
            self.table,
            Key=_run_key(question),
            UpdateExpression="SET workflow = :shelf REMOVE question",
            ConditionExpression="question = :id",
            ExpressionAttributeValues={":id": question.id, ":shelf": shelf(self.workflow, RUNNING)},
        )
        self._set_once(_question_key(question), "ruling", ruling.model_dump_json())

    def give_answer(self, question: Question, answer: Ruling) -> Ruling:
        """For an approver. Returns the first answer, which stands. Then wake the run's `tokens`."""
        item = self._set_once(self._answer_key(question), "answer", answer.model_dump_json())
        return Ruling.model_validate_json(item["answer"])

    def tokens(self, question: Question) -> set[str]:
        item = self.table.get_item(Key=_question_key(question), ConsistentRead=True)["Item"]
        return set(item.get("tokens", ()))

    def _answer_key(self, question: Question) -> dict[str, str]:
        return {"pk": f"answer#{self.workflow}#{question.run_id}", "sk": question.id}

    def _set_once(self, key: dict[str, str], name: str, value: str) -> Any:
        return self.table.update_item(
            Key=key,
            UpdateExpression=f"SET {name} = if_not_exists({name}, :it)",
            ExpressionAttributeValues={":it": value},
            ReturnValues="ALL_NEW",
        )["Attributes"]


def end_wait(sfn: Any, token: str) -> None:
    """Send a waiting run back to the ledger, which alone says whether it has an answer."""
    # A token whose wait is over gives one of these.
    over = (sfn.exceptions.TaskTimedOut, sfn.exceptions.TaskDoesNotExist)
    with suppress(*over, sfn.exceptions.InvalidToken):
        sfn.send_task_success(taskToken=token, output="{}")


def _run_key(question: Question) -> dict[str, str]:
    return {"pk": f"run#{question.run_id}", "sk": "run"}


def _question_key(question: Question) -> dict[str, str]:
    return {"pk": f"run#{question.run_id}", "sk": f"question#{question.id}"}
