"""Approves whatever a run on the offline stack asks, so that an experiment waits for nobody."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from botocore.exceptions import ClientError

from surestep import aws
from surestep.core.questions import Ruled, Ruling
from surestep.on_aws.questions import DynamoQuestions
from surestep.settings import Environment

POLL_SECONDS = 0.5


@contextmanager
def approving(env: Environment, run_id: str) -> Iterator[None]:
    questions, over = DynamoQuestions(aws.table(env.ledger), env.workflow_name), threading.Event()
    machines = aws.client("stepfunctions")

    def approve() -> None:
        while not over.wait(POLL_SECONDS):
            for asked in questions.of(run_id):
                if not asked.ruling:
                    yes = Ruling(outcome=Ruled.APPROVED, at=datetime.now(UTC), by="experiment")
                    questions.give_answer(asked.question, yes)
                    for token in questions.tokens(asked.question):
                        with suppress(ClientError):  # It has been woken already.
                            machines.send_task_success(taskToken=token, output="{}")

    threading.Thread(target=approve, daemon=True).start()
    try:
        yield
    finally:
        over.set()
