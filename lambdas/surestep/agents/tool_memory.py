"""Notices an agent whose tools leave things for each other in memory.

A resend and a pause both build the agent again, and would lose those things.
"""

from contextlib import suppress
from typing import Any

from strands import Agent

from surestep.engine.context import Context
from surestep.engine.contract import Step
from surestep.values.fingerprint import attributes, fingerprint


class ToolMemory:
    """Watches the step's attributes, and the variables of its `agent()` that its tools share."""

    def __init__(self, step: Step, agent: Agent) -> None:
        own = getattr(getattr(type(step).agent, "__code__", None), "co_cellvars", ())
        self._agent, self._cells = agent, []
        for tool in agent.tool_registry.registry.values():
            function: Any = getattr(tool, "__wrapped__", None)
            if closure := getattr(function, "__closure__", None):
                cells = zip(function.__code__.co_freevars, closure, strict=True)
                self._cells += [cell for name, cell in cells if name in own]
        self._variables, self._state = self._read_variables(), self._read_state()

    @property
    def lost_in_a_snapshot(self) -> bool:
        return self._read_variables() != self._variables

    @property
    def lost_in_a_resend(self) -> bool:
        return self.lost_in_a_snapshot or self._read_state() != self._state

    def _read_variables(self) -> list[str]:
        seen = []
        for cell in self._cells:
            # A cell may be empty, and a value may hold itself.
            with suppress(ValueError, RecursionError):
                if not isinstance(held := cell.cell_contents, Context):
                    seen.append(
                        fingerprint(attributes(held) if isinstance(held, Step) else held, 1)
                    )
        return seen

    def _read_state(self) -> dict[str, Any]:
        return {k: v for k, v in self._agent.state.get().items() if not k.startswith("surestep")}
