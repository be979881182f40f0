"""A deployed stack as its outputs describe it, and the executions and receipts on it."""

import json
import math
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

import boto3
from botocore.config import Config

from surestep.aws import executions
from surestep.aws.start_run import start_once
from surestep.aws.throttling import patiently, unless_throttled
from surestep.core.receipt import Receipt, receipt_key
from surestep.engine.requests import digest
from surestep.problems import BadInput, IdTaken, Problem

MACHINE, BUCKET, LEDGER, RESOLVER = "StateMachineArn", "ReceiptBucket", "Ledger", "ResolverArn"
# How long the reconciler gets to close a run that ended early, before the outcome is unknown.
CLOSING_SECONDS = 60
CONFIG = Config(max_pool_connections=50, retries={"mode": "standard"})

T = TypeVar("T")


def users_session() -> Any:
    """CDK and the AWS CLI read AWS_REGION; boto3 does not."""
    return boto3.Session(region_name=os.environ.get("AWS_REGION"))


def new_run_id(workflow: str) -> str:
    return f"{workflow}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def output_key(workflow: str, suffix: str) -> str:
    return workflow.title().replace("_", "") + suffix


def check_same_run(first: Receipt, workflow: str, request: Any) -> Receipt:
    if (first.workflow, first.request_digest) != (workflow, digest(request)):
        raise IdTaken(first.run_id)
    return first


class DeployedStack:
    def __init__(self, session: Any, outputs: dict[str, str], poll_seconds: float = 0.1) -> None:
        self.session, self.outputs, self.poll_seconds = session, outputs, poll_seconds
        self.descriptions: dict[str, str] = {}
        self._clients: dict[str, Any] = {}
        self._tables: dict[str, Any] = {}
        self._lock = threading.Lock()

    @classmethod
    def of_stack(cls, name: str, session: Any = None) -> Self:
        session = session or users_session()
        describe = session.client("cloudformation").describe_stacks
        (stack,) = patiently(lambda: describe(StackName=name))["Stacks"]
        outputs = stack.get("Outputs", [])
        found = cls(session, {o["OutputKey"]: o["OutputValue"] for o in outputs}, poll_seconds=1)
        found.descriptions = {o["OutputKey"]: o.get("Description", "") for o in outputs}
        return found

    def client(self, service: str) -> Any:
        with self._lock:  # A session is not thread-safe; its clients are.
            if service not in self._clients:
                self._clients[service] = self.session.client(service, config=CONFIG)
            return self._clients[service]

    @property
    def workflows(self) -> list[str]:
        titles = (key.removesuffix(MACHINE) for key in self.outputs if key.endswith(MACHINE))
        return sorted("".join(f"_{c.lower()}" if c.isupper() else c for c in t)[1:] for t in titles)

    def machine(self, workflow: str) -> str:
        return self._output(workflow, MACHINE)

    def resolver(self, workflow: str) -> str:
        return self._output(workflow, RESOLVER)

    def defined_at(self, workflow: str) -> str:
        """The workflow's "module:name", or nothing if the stack does not say."""
        return self.descriptions.get(output_key(workflow, MACHINE), "")

    def bucket(self, workflow: str) -> str:
        return self._output(workflow, BUCKET)

    def has_ledger(self, workflow: str) -> bool:
        return output_key(workflow, LEDGER) in self.outputs

    def ledger_table(self, workflow: str) -> Any:
        name = self._output(workflow, LEDGER)
        with self._lock:
            if name not in self._tables:
                self._tables[name] = self.session.resource("dynamodb", config=CONFIG).Table(name)
            return self._tables[name]

    def execution_arn(self, workflow: str, run_id: str) -> str:
        return executions.execution_arn(self.machine(workflow), run_id)

    def start(self, workflow: str, request: Any, run_id: str | None = None) -> str:
        """Start an execution with any input, unless this same one has been started before."""
        run_id = run_id or new_run_id(workflow)
        sfn, machine = self.client("stepfunctions"), self.machine(workflow)
        patiently(lambda: start_once(sfn, machine, run_id, request))
        return run_id

    def describe(self, workflow: str, run_id: str) -> dict[str, Any]:
        arn = self.execution_arn(workflow, run_id)
        return dict(self.client("stepfunctions").describe_execution(executionArn=arn))

    def looks(self, timeout: float | None = None) -> Iterator[bool]:
        """Paces a loop that polls, with a growing pause. Gives True for its last turn."""
        until = time.monotonic() + (math.inf if timeout is None else timeout)
        pause = self.poll_seconds
        while time.monotonic() < until:
            yield False
            time.sleep(max(min(pause, until - time.monotonic()), 0))
            pause = min(pause * 1.1, self.poll_seconds * 5)
        yield True

    def until_ended(self, arn: str, watch: Callable[[], None] = lambda: None) -> dict[str, Any]:
        """DescribeExecution's last answer. `watch` is called after each look."""
        sfn, looks = self.client("stepfunctions"), self.looks()
        execution = {"status": "RUNNING"}
        while execution["status"] == "RUNNING":
            next(looks)
            with unless_throttled():
                execution = executions.once_visible(
                    sfn, lambda: sfn.describe_execution(executionArn=arn)
                )
            watch()
        return execution

    def receipt_after(self, workflow: str, execution: dict[str, Any]) -> Receipt:
        """Of an execution that has ended."""
        run_id = execution["name"]
        if execution.get("error") == "Surestep.Rejected":
            cause = json.loads(execution["cause"])
            if "receipt" not in cause:  # Any receipt under this id is another run's.
                return Receipt(**cause, workflow=workflow)
        if execution.get("error") == "Surestep.NotStarted":
            raise Problem(execution["cause"])
        until = time.monotonic() + CLOSING_SECONDS
        while not (receipt := self.receipt(run_id, workflow)):
            if time.monotonic() > until:
                raise Problem(
                    f"The execution of {run_id} is {execution['status']} and has no receipt yet. "
                    f"The reconciler closes such runs: look again with surestep show {run_id}."
                )
            time.sleep(self.poll_seconds * 3)
        return check_same_run(receipt, workflow, json.loads(execution["input"]))

    def receipt(self, run_id: str, workflow: str = "") -> Receipt | None:
        """From that workflow's bucket, or from any. Workflows may share one."""
        s3 = self.client("s3")
        for bucket in sorted(set(map(self.bucket, [workflow] if workflow else self.workflows))):
            try:
                body = s3.get_object(Bucket=bucket, Key=receipt_key(run_id))["Body"]
            except s3.exceptions.NoSuchKey:
                continue
            return Receipt.model_validate_json(body.read())
        return None

    def once_visible(self, read: Callable[[], T], seconds: float = 30) -> T:
        """Repeat a read of Step Functions while it lags, for `seconds`, or is throttled."""
        return patiently(
            lambda: executions.once_visible(self.client("stepfunctions"), read, seconds)
        )

    def _output(self, workflow: str, suffix: str) -> str:
        if workflow not in self.workflows:
            known = ", ".join(self.workflows) or "none"
            raise BadInput(f"There is no workflow {workflow!r} here. The workflows are: {known}.")
        if (key := output_key(workflow, suffix)) not in self.outputs:
            raise Problem(f"An earlier Surestep deployed {workflow}: deploy the stack again first.")
        return self.outputs[key]
