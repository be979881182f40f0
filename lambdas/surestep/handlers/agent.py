"""Runs an AgentWorkflow's agent. It has the model, and cannot write the backend."""

import surestep.agents.strands_agents  # noqa: F401  (during init, not in the agent's time)
from surestep.handlers.tasks import handler_for

handler = handler_for("agent")
