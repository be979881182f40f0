"""Which functions may run as jobs."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

CHECK_TOOL, READ_TOOL = "check_job", "read_job_result"
# A step's agent is offered neither: code does its waiting, and it has the pointer tools.
SERVER_TOOLS = (CHECK_TOOL, READ_TOOL)
# The key in a call's MCP `_meta` under which the executor names the run, step and attempt.
SCOPE_KEY = "surestep/scope"

_marked: set[Callable[..., Any]] = set()


def job(function: Function) -> Function:
    """Allow a read-only function to run as a job. A parameter named `ctx` gets the Context."""
    if not function.__doc__:
        raise TypeError(f"{function.__name__} needs a docstring: it is the tool's description.")
    _marked.add(function)
    return function


def load(references: Iterable[str]) -> dict[str, Callable[..., Any]]:
    """Import each module:function, by tool name."""
    functions: dict[str, Callable[..., Any]] = {}
    for reference in references:
        function = resolve_name(reference)
        if function not in _marked:
            raise TypeError(f"{reference} is not marked with @job.")
        if function.__name__ in (*functions, *SERVER_TOOLS):
            raise TypeError(f"{reference} has the name of another tool.")
        functions[function.__name__] = function
    return functions
