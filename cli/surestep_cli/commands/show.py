from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from surestep.core.receipt import SUCCESSES, Receipt
from surestep.core.resolution import Resolution, resolution_key
from surestep.core.verdicts import Found
from surestep.engine.validate import RUN_ID
from surestep_cli import answering, options, pages, terminal, timeline
from surestep_cli.deployment import Deployment
from surestep_cli.problem import EXIT, Interrupted, Problem
from surestep_cli.progress import show_task
from surestep_cli.receipt_file import RUNS, kept_path, read_receipt, read_resolution


def show(
    run: Annotated[str, typer.Argument(help="The id of a run, or the path of its receipt.")],
    stack: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Look on this deployed stack, and not under runs/."),
    ] = None,
    html: options.Html = None,
    as_json: options.Json = False,
) -> None:
    """Show a run's timeline: what each tool claimed, and what was read back.

    With --stack, it follows a run that is still open. It exits as `surestep run` does for that
    outcome, and 4 if there is no such run.
    """
    terminal.reserve_stdout(as_json)
    if stack:
        receipt, resolution = _on_stack(stack, run)
    else:
        path = _file_of(run)
        if html and html.exists() and html.samefile(path):
            raise Problem(f"{html} is the receipt itself: give --html another file.")
        receipt, resolution = read_receipt(path), read_resolution(path)
    _check(receipt, resolution)

    timeline.show(receipt, resolution)
    if html:
        told = timeline.Timeline(receipt)
        pages.write(html, "run.html", receipt=receipt, resolution=resolution, timeline=told)
    if as_json:
        beside = {"resolution": resolution.model_dump(mode="json")} if resolution else {}
        terminal.document(receipt.model_dump(mode="json") | beside)
    raise typer.Exit(EXIT[receipt.status])


def _file_of(run: str) -> Path:
    if Path(run).is_file():
        return Path(run)
    if not RUN_ID.fullmatch(run):
        raise Problem(f"{run!r} is neither a receipt file nor a run id.")
    if kept_path(run).is_file():
        return kept_path(run)
    match sorted(RUNS.glob(f"*/{run}.json")):
        case [only]:
            return only
        case []:
            raise Problem(f"No run {run} is kept under {RUNS}/: for a deployed one, add --stack.")
        case several:
            raise Problem(f"Several stacks had a run {run}: name {' or '.join(map(str, several))}.")


def _on_stack(name: str, run_id: str) -> tuple[Receipt, Resolution | None]:
    if not RUN_ID.fullmatch(run_id):
        raise Problem(f"{run_id!r} is not a run id: to show a receipt file, leave out --stack.")
    deployment = Deployment.of_stack(name)
    if receipt := deployment.receipt(run_id):
        return receipt, _resolution_of(receipt, deployment)
    try:
        executions = deployment.once_visible(lambda: _executions(deployment, run_id), seconds=2)
    except deployment.client("stepfunctions").exceptions.ExecutionDoesNotExist:
        raise Problem(f"The stack {name} has no run {run_id}.") from None
    # An id belongs to the execution that claimed it; any other is rejected.
    workflow = min(
        executions,
        key=lambda w: (
            executions[w].get("error") == "Surestep.Rejected",
            executions[w]["startDate"],
        ),
    )
    terminal.say(f"Following {run_id}, on the stack {name}")
    try:
        return deployment.follow(
            workflow, run_id, show_task, answering.announcer(name)
        ).receipt, None
    except Interrupted:
        raise Interrupted("The run continues: give the same command to follow it again.") from None


def _resolution_of(receipt: Receipt, deployment: Deployment) -> Resolution | None:
    if receipt.status != "needs_attention":
        return None
    s3 = deployment.client("s3")
    for bucket in sorted(set(map(deployment.bucket, deployment.workflows))):
        with suppress(s3.exceptions.NoSuchKey):
            stored = s3.get_object(Bucket=bucket, Key=resolution_key(receipt.run_id))
            return Resolution.model_validate_json(stored["Body"].read())
    return None


def _executions(deployment: Deployment, run_id: str) -> dict[str, dict[str, Any]]:
    """By workflow. Raises ExecutionDoesNotExist if no workflow has one of this name."""
    found, missing = {}, None
    for workflow in deployment.workflows:
        try:
            found[workflow] = deployment.describe(workflow, run_id)
        except deployment.client("stepfunctions").exceptions.ExecutionDoesNotExist as error:
            missing = error
    if not found:
        raise missing or Problem("That stack holds no workflow.")
    return found


def _check(receipt: Receipt, resolution: Resolution | None) -> None:
    """A file can say anything, and exit 0 must not rest on its status alone."""
    if receipt.schema_version != Receipt.model_fields["schema_version"].default:
        raise Problem(f"This Surestep cannot read version {receipt.schema_version} of a receipt.")
    if resolution and resolution.run_id != receipt.run_id:
        raise Problem(f"The resolution beside the receipt of {receipt.run_id} is another run's.")
    if receipt.status in SUCCESSES and not _is_borne_out(receipt):
        raise Problem(
            f"The receipt of {receipt.run_id} says {receipt.status}, but its steps do not."
        )


def _is_borne_out(receipt: Receipt) -> bool:
    statuses = [step.status for step in receipt.steps]
    # Only a source may fail in a run that succeeds, and the last step is never a source.
    last_failed = statuses[-1:] == ["failed"]
    unfinished = last_failed or {"undone", "needs_attention", "not_tried"} & {*statuses}
    unread = any(step.status == "verified" and not step.evidence for step in receipt.steps)
    if receipt.left_behind or unfinished or unread:
        return False
    if receipt.goal:
        return receipt.goal.found is Found.MATCHES
    if receipt.status == "answered":
        return True
    stands = any(refusal.stands for refusal in receipt.refusals)
    return bool({"verified", "unchanged"} & {*statuses}) and not stands
