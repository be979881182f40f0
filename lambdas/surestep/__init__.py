"""What a workflow is written and run with. Of these, only `effect` imports Strands."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from surestep.backends.changes import Add, Delete, Insert, Update
from surestep.backends.items import FencedItems
from surestep.core.questions import Question
from surestep.core.receipt import Receipt
from surestep.core.verdicts import Verdict
from surestep.engine.agent_workflow import AgentWorkflow
from surestep.engine.context import Context
from surestep.engine.contract import CodeStep, Gather, Step, Workflow
from surestep.engine.effect_step import GONE
from surestep.fenced_table import FencedTable
from surestep.here import resolve_here, run_here
from surestep.replies import Refused, Reply
from surestep.secrets import MissingSecret, secret

if TYPE_CHECKING:
    from surestep.agents.effect import Effect, effect
    from surestep.agents.effect_tools import Answers
    from surestep.client import Client
else:

    def __getattr__(name: str) -> Any:
        if name in ("Answers", "Effect", "effect"):
            return getattr(import_module("surestep.agents.effect"), name)
        if name == "Client":
            return import_module("surestep.client").Client
        raise AttributeError(f"module 'surestep' has no attribute {name!r}")


__all__ = [
    "GONE",
    "Add",
    "AgentWorkflow",
    "Answers",
    "Client",
    "CodeStep",
    "Context",
    "Delete",
    "Effect",
    "FencedItems",
    "FencedTable",
    "Gather",
    "Insert",
    "MissingSecret",
    "Question",
    "Receipt",
    "Refused",
    "Reply",
    "Step",
    "Update",
    "Verdict",
    "Workflow",
    "effect",
    "resolve_here",
    "run_here",
    "secret",
]
