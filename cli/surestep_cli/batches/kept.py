"""What is kept of batches under runs/. An offline stack is thrown away, so this holds its ids."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from surestep.batches.pages import Identity, another_file, default_id
from surestep.batches.records import run_id_of
from surestep.batches.request_file import Line, fingerprint
from surestep.core.receipt import receipt_key
from surestep_cli.batches.deployed import DeployedBatch
from surestep_cli.problem import BadInput
from surestep_cli.receipt_file import RUNS, kept_path


def hold_id(id: str, workflow: str, lines: Sequence[Line]) -> None:
    mine = Identity(workflow=workflow, requests=fingerprint(lines)).model_dump_json()
    path = RUNS / f"{id}.batch"
    if not path.exists():
        RUNS.mkdir(exist_ok=True)
        path.write_text(mine)
    elif path.read_text() != mine:
        raise BadInput(f"Nothing was started: {another_file(id)}.")


class Started(BaseModel):
    """A batch that was started on a stack from this folder."""

    id: str
    identity: Identity
    execution: str
    digests: set[str]


def id_for(stack: str, workflow: str, lines: Sequence[Line]) -> str:
    """A file that is corrected and given again would be a new batch, and do its requests twice."""
    mine = Identity(workflow=workflow, requests=fingerprint(lines))
    paths = sorted(_started_path("_", stack).parent.glob("*.started"))
    earlier = [Started.model_validate_json(path.read_bytes()) for path in paths]
    if same := [one.id for one in earlier if one.identity == mine]:
        return same[0]
    digests = _digests(lines)
    for one in earlier:
        if one.identity.workflow == workflow and (again := one.digests & digests):
            raise BadInput(
                f"Nothing was started: {len(again):,} of these requests were in the batch "
                f"{one.id}. Take them out or, to do them again, give a new --id."
            )
    return default_id(workflow, lines)


def note_start(stack: str, workflow: str, id: str, lines: Sequence[Line], arn: str) -> None:
    identity = Identity(workflow=workflow, requests=fingerprint(lines))
    started = Started(id=id, identity=identity, execution=arn, digests=_digests(lines))
    (path := _started_path(id, stack)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(started.model_dump_json())


def forget_start(stack: str, id: str) -> None:
    """For a start that the stack refused."""
    _started_path(id, stack).unlink()


def last_start(stack: str, id: str) -> Started | None:
    path = _started_path(id, stack)
    return Started.model_validate_json(path.read_bytes()) if path.exists() else None


def _started_path(id: str, stack: str) -> Path:
    return kept_path(id, stack).with_suffix(".started")


def _digests(lines: Sequence[Line]) -> set[str]:
    return {line.digest[:16] for line in lines}


def restore_receipts(batch: DeployedBatch, items: int) -> None:
    for run_id in (run_id_of(batch.id, item) for item in range(1, items + 1)):
        if (path := kept_path(run_id)).exists():
            batch.s3.put_object(
                Bucket=batch.bucket, Key=receipt_key(run_id), Body=path.read_bytes()
            )


def keep_receipt(batch: DeployedBatch, item: int) -> None:
    run_id = run_id_of(batch.id, item)
    if not (path := kept_path(run_id)).exists():
        stored = batch.s3.get_object(Bucket=batch.bucket, Key=receipt_key(run_id))
        path.write_bytes(stored["Body"].read() + b"\n")
