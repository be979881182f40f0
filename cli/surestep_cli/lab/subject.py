"""Any workflow as the subject of an experiment, known only through its step contract."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from surestep import Gather, Step, Workflow
from surestep.core.receipt import Receipt
from surestep.core.verdicts import Found
from surestep.engine.agent_workflow import AnyWorkflow
from surestep.engine.run import Run
from surestep.on_aws.world import world_of
from surestep.settings import Environment
from surestep_cli.extras import extras_of
from surestep_cli.local.functions import FunctionError
from surestep_cli.local.stack import LocalStack
from surestep_cli.problem import BadInput
from surestep_cli.request_file import read_request

Request = dict[str, Any]


class Subject:
    """Imports the workflow, to see how a request splits into steps."""

    def __init__(self, stack: LocalStack, name: str, request_file: Path | None = None) -> None:
        self.stack, self.name = stack, name
        variables = dict(stack.function("verifier", name).environment)
        sys.path.insert(0, variables.pop("PYTHONPATH"))
        own = {
            k: v
            for k, v in variables.items()
            if not k.lower().startswith(("aws_", "_", "http", "no_proxy"))
        }
        os.environ.update(own)
        self.env = Environment.read().model_copy(update={"chaos": False})
        self.definition: AnyWorkflow = resolve_name(self.env.workflow)
        self._inspector = stack.function("verifier", name).variant(
            _HANDLER="surestep_cli.lab.inspector.handler", AWS_ACCESS_KEY_ID="offline"
        )
        self.extras = extras_of(self.env.workflow)

        if self.extras and not request_file:
            request = self.extras.request()
        else:
            request_file = (
                request_file or (stack.project.root or Path()) / "examples" / f"{name}.json"
            )
            request = read_request(request_file)
        if not isinstance(request, dict) or not self.steps(request):
            raise BadInput(f"{request_file} is not a valid request: surestep run says why.")
        self.request: Request = {k: v for k, v in request.items() if k != "faults"}

    def steps(self, request: Request) -> Sequence[Step]:
        """Empty if the request is not valid."""
        fields = json.dumps({k: v for k, v in request.items() if k != "faults"})
        assert isinstance(self.definition, Workflow)
        try:
            return list(self.definition.steps(self.definition.request.model_validate_json(fields)))
        except ValueError:
            return []

    def writing_steps(self, request: Request) -> list[int]:
        steps = enumerate(self.steps(request), 1)
        return [number for number, step in steps if not isinstance(step, Gather)]

    @property
    def at_once(self) -> int:
        """Runs of one request would collide in a backend that is keyed by, say, an order id."""
        keyed_by_run = self.extras or all(step.fenced for step in self.steps(self.request))
        return 3 if keyed_by_run else 1

    def read_now(self, receipt: Receipt) -> dict[int, Found]:
        """What the workflow's own read-back finds for each writing step, after the run."""
        return {int(step): Found(found) for step, found in self._inspect("read", receipt).items()}

    def clear(self, receipt: Receipt) -> None:
        """Undo a graded run, so that the next finds the backend as this one did."""
        if not self.extras:
            with suppress(FunctionError):  # A broken undo shows in the runs themselves.
                self._inspect("undo", receipt)

    def _inspect(self, do: str, receipt: Receipt) -> Any:
        gathers = Run.load(world_of(self.env), receipt.run_id).record.gathers
        attempts = {s.step: len(s.attempts) for s in receipt.steps[gathers:] if s.attempts}
        event = {"do": do, "run_id": receipt.run_id, "attempts": attempts}
        return self._inspector.invoke(event, seconds=900)[0]

    def orphans(self, receipt: Receipt) -> set[int]:
        """Steps of a run that did not succeed which are not absent, and which it does not name."""
        present = {step for step, found in self.read_now(receipt).items() if found != Found.ABSENT}
        return present - {left.step for left in receipt.left_behind}
