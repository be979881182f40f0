"""Which functions may run as jobs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pkgutil import resolve_name
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

CHECK_TOOL, READ_TOOL = "check_job", "read_job_result"
# A step's agent is offered neither: code does its waiting, and it has the pointer tools.
SERVER_TOOLS = (CHECK_TOOL, READ_TOOL)
# The key in a call's MCP `_meta` under which the executor names the run, step and attempt.
SCOPE_KEY = "surestep/scope"

_marked: list[Callable[..., Any]] = []
# Set by `run_here`: the jobs that are called in place, or None for all that are marked.
_in_place: ContextVar[Sequence[Callable[..., Any]] | None] = ContextVar("jobs_in_place")


def job(function: Function) -> Function:
    """Mark a slow function that only reads, so that `surestep_cdk.Jobs` can serve it as a tool.

    It must not write to your backend: it can run twice, and can end after its attempt is over.
    Its docstring and parameters are the tool's description and schema. A parameter named `ctx` is
    left out of those, and gets the step's `Context`.

    The model gets what it returns as JSON, or a pointer if that is over 20,000 bytes. It gets
    FAILED with the message if the function raises `Refused`, and with only the error's name if it
    raises anything else. It may take the setting `job_seconds`, by default 75.

    Raises TypeError if the function has no docstring.
    """
    if not function.__doc__:
        raise TypeError(f"{function.__name__} needs a docstring: it is the tool's description.")
    _marked.append(function)
    return function


@contextmanager
def calling_in_place(functions: Sequence[Callable[..., Any]] | None) -> Iterator[None]:
    token = _in_place.set(functions)
    try:
        yield
    finally:
        _in_place.reset(token)


def local_jobs() -> list[Callable[..., Any]] | None:
    """The jobs to call in this process, or None where a job server runs them."""
    try:
        functions = _in_place.get()
    except LookupError:
        return None
    return list({f.__name__: f for f in (_marked if functions is None else functions)}.values())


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
