"""Starting and following runs on a deployed stack, whether on AWS or offline."""

import json
import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

import boto3
from botocore.config import Config

from surestep.core.receipt import Receipt, receipt_key
from surestep.engine.requests import digest
from surestep.engine.validate import RUN_ID
from surestep_cli.problem import BadInput, Problem

MACHINE, BUCKET = "StateMachineArn", "ReceiptBucket"
# How long the reconciler gets to close a run that ended early, before the outcome is unknown.
CLOSING_SECONDS = 60

T = TypeVar("T")

Progress = Callable[[str, dict[str, Any], dict[str, Any]], None]
"""Told of each finished task: its name, its input and its output."""


@dataclass(frozen=True)
class Outcome:
    receipt: Receipt
    execution: dict[str, Any]
    """DescribeExecution's answer."""


def users_session() -> Any:
    """CDK and the AWS CLI read AWS_REGION; boto3 does not."""
    return boto3.Session(region_name=os.environ.get("AWS_REGION"))


def new_run_id(workflow: str) -> str:
    return f"{workflow}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def output_key(workflow: str, suffix: str) -> str:
    return workflow.title().replace("_", "") + suffix


def check_run_id(run_id: str) -> str:
    if not RUN_ID.fullmatch(run_id):
        raise BadInput("A run id is 1 to 80 letters, digits, hyphens and underscores.")
    return run_id


def check_same_run(first: Receipt, workflow: str, request: Any) -> Receipt:
    if (first.workflow, first.request_digest) != (workflow, digest(request)):
        raise _taken(first.run_id)
    return first


class Deployment:
    def __init__(self, session: Any, outputs: dict[str, str], poll_seconds: float = 0.1) -> None:
        self.session, self.outputs, self.poll_seconds = session, outputs, poll_seconds
        self.descriptions: dict[str, str] = {}
        self._clients: dict[str, Any] = {}
        self._lock = threading.Lock()

    @classmethod
    def of_stack(cls, name: str) -> "Deployment":
        session = users_session()
        (stack,) = session.client("cloudformation").describe_stacks(StackName=name)["Stacks"]
        outputs = {o["OutputKey"]: o["OutputValue"] for o in stack.get("Outputs", [])}
        deployment = cls(session, outputs, poll_seconds=1)
        deployment.descriptions = {
            o["OutputKey"]: o.get("Description", "") for o in stack.get("Outputs", [])
        }
        return deployment

    def client(self, service: str) -> Any:
        with self._lock:  # A session is not thread-safe; its clients are.
            if service not in self._clients:
                config = Config(max_pool_connections=50, retries={"mode": "standard"})
                self._clients[service] = self.session.client(service, config=config)
            return self._clients[service]

    @property
    def workflows(self) -> list[str]:
        titles = (key.removesuffix(MACHINE) for key in self.outputs if key.endswith(MACHINE))
        return sorted("".join(f"_{c.lower()}" if c.isupper() else c for c in t)[1:] for t in titles)

    def machine(self, workflow: str) -> str:
        return self._output(workflow, MACHINE)

    def defined_at(self, workflow: str) -> str:
        """The workflow's "module:name", or nothing if the stack does not say."""
        return self.descriptions.get(output_key(workflow, MACHINE), "")

    def bucket(self, workflow: str) -> str:
        return self._output(workflow, BUCKET)

    def execution_arn(self, workflow: str, run_id: str) -> str:
        return f"{self.machine(workflow).replace(':stateMachine:', ':execution:')}:{run_id}"

    def run(self, workflow: str, request: Any, run_id: str | None = None) -> Outcome:
        return self.follow(workflow, self.start(workflow, request, run_id))

    def start(self, workflow: str, request: Any, run_id: str | None = None) -> str:
        """Start the run, unless this same run has been started before."""
        sfn, run_id = self.client("stepfunctions"), run_id or new_run_id(workflow)
        text = json.dumps(request)
        try:
            sfn.start_execution(stateMachineArn=self.machine(workflow), name=run_id, input=text)
        except sfn.exceptions.ExecutionAlreadyExists:
            first = self.once_visible(lambda: self.describe(workflow, run_id))
            if digest(json.loads(first["input"])) != digest(request):
                raise _taken(run_id) from None
        return run_id

    def describe(self, workflow: str, run_id: str) -> dict[str, Any]:
        arn = self.execution_arn(workflow, run_id)
        return dict(self.client("stepfunctions").describe_execution(executionArn=arn))

    def history(self, workflow: str, run_id: str) -> list[dict[str, Any]]:
        pages = self.client("stepfunctions").get_paginator("get_execution_history")
        arn = self.execution_arn(workflow, run_id)
        found = pages.paginate(executionArn=arn, PaginationConfig={"PageSize": 1000})
        return [event for page in found for event in page["events"]]

    def wait(self, workflow: str, run_id: str, progress: Progress | None = None) -> dict[str, Any]:
        """Until the execution ends."""
        told, pause = 0, self.poll_seconds
        while True:
            time.sleep(pause)
            pause = min(pause * 1.1, self.poll_seconds * 5)
            execution = self.once_visible(lambda: self.describe(workflow, run_id))
            if progress:
                tasks = _finished_tasks(self.once_visible(lambda: self.history(workflow, run_id)))
                for task in tasks[told:]:
                    progress(*task)
                told = max(told, len(tasks))
            if execution["status"] != "RUNNING":
                return execution

    def follow(self, workflow: str, run_id: str, progress: Progress | None = None) -> Outcome:
        execution = self.wait(workflow, run_id, progress)
        if execution.get("error") == "Surestep.Rejected":
            cause = json.loads(execution["cause"])
            if "receipt" not in cause:  # Any receipt under this id is another run's.
                return Outcome(Receipt(**cause, workflow=workflow), execution)
        if execution.get("error") == "Surestep.NotStarted":
            raise Problem(execution["cause"])
        until = time.monotonic() + CLOSING_SECONDS
        while not (receipt := self.receipt(run_id)):
            if time.monotonic() > until:
                raise Problem(
                    f"The execution of {run_id} is {execution['status']} and has no receipt yet. "
                    f"The reconciler closes such runs: look again with surestep show {run_id}."
                )
            time.sleep(self.poll_seconds * 3)
        return Outcome(check_same_run(receipt, workflow, json.loads(execution["input"])), execution)

    def receipt(self, run_id: str) -> Receipt | None:
        s3 = self.client("s3")
        for bucket in sorted(set(map(self.bucket, self.workflows))):
            try:
                body = s3.get_object(Bucket=bucket, Key=receipt_key(run_id))["Body"]
            except s3.exceptions.NoSuchKey:
                continue
            return Receipt.model_validate_json(body.read())
        return None

    def once_visible(self, read: Callable[[], T], seconds: float = 30) -> T:
        """Step Functions' reads are eventually consistent, so a new execution may not show yet."""
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            with suppress(self.client("stepfunctions").exceptions.ExecutionDoesNotExist):
                return read()
            time.sleep(self.poll_seconds)
        return read()

    def _output(self, workflow: str, suffix: str) -> str:
        if workflow not in self.workflows:
            known = ", ".join(self.workflows) or "none"
            raise BadInput(f"There is no workflow {workflow!r} here. The workflows are: {known}.")
        return self.outputs[output_key(workflow, suffix)]


def _taken(run_id: str) -> BadInput:
    return BadInput(f"The id {run_id} belongs to another request or workflow: choose another.")


def _finished_tasks(events: list[dict[str, Any]]) -> list[tuple[str, Any, Any]]:
    """Parallel tasks interleave, so each exit is traced back to its own entry."""
    by_id, tasks = {event["id"]: event for event in events}, []
    for event in events:
        if event["type"] == "TaskStateExited":
            entry = event
            while entry["type"] != "TaskStateEntered":
                entry = by_id[entry["previousEventId"]]
            exited, entered = event["stateExitedEventDetails"], entry["stateEnteredEventDetails"]
            tasks.append(
                (exited["name"], json.loads(entered["input"]), json.loads(exited["output"]))
            )
    return tasks
