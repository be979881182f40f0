"""What a workflow is written and run with. Importing this does not import Strands."""

from surestep.core.receipt import Receipt
from surestep.core.verdicts import Verdict
from surestep.engine.context import Context
from surestep.engine.contract import CodeStep, Gather, Step, Workflow
from surestep.fenced_table import FencedTable
from surestep.here import run_here
from surestep.replies import Refused, Reply

__all__ = [
    "CodeStep",
    "Context",
    "FencedTable",
    "Gather",
    "Receipt",
    "Refused",
    "Reply",
    "Step",
    "Verdict",
    "Workflow",
    "run_here",
]
