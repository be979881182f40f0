from contextlib import closing

import typer

from surestep_cli import options, terminal
from surestep_cli.lab.options import Reset, Snapshot, check_functions
from surestep_cli.offline import offline_stack, waits_for

WORDS = {(True, True): ("pass", "green"), (True, False): ("FAIL", "red")}


def probe(
    workflow: options.Workflow,
    request: options.Request = None,
    snapshot: Snapshot = None,
    reset: Reset = None,
    as_json: options.Json = False,
) -> None:
    """Break a workflow offline in thirteen ways, and check that each is noticed.

    It tests your read-backs, undos and fences, with the scripted model. A probe that has nothing
    to break shows n/a. Exits 1 if any other does not pass.
    """
    terminal.reserve_stdout(as_json)
    check_functions(snapshot=snapshot, reset=reset)
    results = []
    with offline_stack(waits=waits_for(workflow)) as stack:
        stack.warm(workflow)
        from surestep_cli.lab.probes import run_probes
        from surestep_cli.lab.subject import Subject

        with closing(Subject(stack, workflow, request, snapshot=snapshot, reset=reset)) as subject:
            for number, result in enumerate(run_probes(subject), 1):
                word, style = WORDS.get((result.applies, result.passed), ("n/a", "yellow"))
                terminal.say(f"{number:>2}. {result.name:<17} {word:<4}  {result.detail}", style)
                results.append(result)
    applied, others = ([r for r in results if r.applies is which] for which in (True, False))
    passed = sum(result.passed for result in applied)
    rest = f" Not applicable: {', '.join(result.name for result in others)}." if others else ""
    terminal.say(
        f"{passed} of {len(applied)} probes passed, offline, with the scripted model.{rest}"
    )
    if as_json:
        terminal.document(
            {
                "workflow": workflow,
                "probes": [
                    {"name": r.name, "passed": r.passed, "detail": r.detail} for r in applied
                ],
                "not_applicable": [{"name": r.name, "detail": r.detail} for r in others],
                "snapshot": snapshot,
            }
        )
    raise typer.Exit(1 if any(result.failed for result in results) else 0)
