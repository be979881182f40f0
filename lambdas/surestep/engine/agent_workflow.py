"""A workflow whose steps are the effects that its agent calls."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, StringConstraints

from surestep.core.verdicts import Verdict
from surestep.engine.contract import ContractError, Workflow, check_name

if TYPE_CHECKING:
    from strands import Agent
    from strands.models import Model

MESSAGE = "message"


class Message(BaseModel):
    message: Annotated[str, StringConstraints(pattern=r"\S")]


@dataclass(frozen=True, kw_only=True)
class AgentWorkflow:
    """An agent whose write tools are effects. A run is one turn of a chat with it."""

    name: str
    agent: Callable[["Model"], "Agent"]
    """Makes a new agent. Every function calls it: the others do so to find the effects."""

    reads: Collection[str] = ()
    """The names of its tools that change nothing. Every other tool must be an effect."""

    request: type[BaseModel] = Message
    goal: Callable[[Any], Verdict] | None = None
    """Reads whether the request's job is done. A run commits only if it matches."""

    may_answer: bool = False
    """For chat: a run that changes nothing, or in which a refusal stands, ends `answered`."""

    varies: Collection[str] = ()
    """Fields of the request that, like `message`, may differ from one turn to the next."""

    def __post_init__(self) -> None:
        check_name(self.name)
        if not callable(self.agent) or hasattr(self.agent, "tool_registry"):
            raise ContractError("agent must make a new Agent: lambda model: Agent(model, ...).")
        if "after" in self.request.model_fields:
            raise ContractError("The request cannot have a field `after`: that names a run.")
        for field in ("reads", "varies"):
            given = getattr(self, field)
            if isinstance(given, str) or not all(isinstance(name, str) for name in given):
                raise ContractError(f'{field} must be a list of names, such as ["get_order"].')


AnyWorkflow = Workflow[Any] | AgentWorkflow
