"""Strands hooks that turn an agent's quiet failures into explicit ones. Each works alone."""

from surestep.guards.budget import Budget
from surestep.guards.ending import (
    BudgetExceeded,
    Ending,
    GuardBroke,
    LoopDetected,
    ModelFailed,
    Stopped,
)
from surestep.guards.loop import LoopGuard
from surestep.guards.plugin import Guards
from surestep.guards.pointers import MemoryPointers, payloads_of
from surestep.guards.results import terminal_state
from surestep.guards.run import run_guarded
from surestep.guards.terminal import TerminalStates
from surestep.replies import Refused, Reply

__all__ = [
    "Budget",
    "BudgetExceeded",
    "Ending",
    "GuardBroke",
    "Guards",
    "LoopDetected",
    "LoopGuard",
    "MemoryPointers",
    "ModelFailed",
    "Refused",
    "Reply",
    "Stopped",
    "TerminalStates",
    "payloads_of",
    "run_guarded",
    "terminal_state",
]
