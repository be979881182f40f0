"""Runs a step's agent. It cannot write verdicts or receipts."""

import surestep.agents.strands_agents  # noqa: F401  (during init, not in the attempt's time)
from surestep.handlers.tasks import handler_for

handler = handler_for("executor")
