from dataclasses import asdict

import typer

from surestep_cli import options, terminal
from surestep_cli.offline import offline_stack, waits_for


def probe(
    workflow: options.Workflow, request: options.Request = None, as_json: options.Json = False
) -> None:
    """Break a workflow offline in eight ways, and check that every surface turns red."""
    terminal.reserve_stdout(as_json)
    results = []
    with offline_stack(waits=waits_for(workflow)) as stack:
        stack.warm(workflow)
        from surestep_cli.lab.probes import run_probes
        from surestep_cli.lab.subject import Subject

        for number, result in enumerate(run_probes(Subject(stack, workflow, request)), 1):
            word, style = ("pass", "green") if result.passed else ("FAIL", "red")
            terminal.say(f"{number}. {result.name:<17} {word}  {result.detail}", style)
            results.append(result)
    passed = sum(result.passed for result in results)
    terminal.say(f"{passed} of {len(results)} probes passed, offline, with the scripted model.")
    if as_json:
        terminal.document({"workflow": workflow, "probes": [asdict(result) for result in results]})
    raise typer.Exit(0 if passed == len(results) else 1)
